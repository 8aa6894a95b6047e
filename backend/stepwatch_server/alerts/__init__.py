"""The way from a finding to a page.

In the transaction that stores the batch:

1. `lifecycle` takes findings from the rules, the clock and `trainer_alerts`. `matching` tells those that are
   new from those that are stored, and `attempt_alerts` opens, escalates and resolves their alerts.
2. `grouping` puts each alert in the incident of its failure.
3. `routing` says which channels an incident is for, and whether a silence covers it.
4. `recovery` may answer a critical incident with a roll-back, which holds its page back.
   `paging` compares what each of those channels knows with how the incident stands. What it lacks goes into
   the outbox, or is noted on the incident as withheld. It looks again every few seconds.
5. `notices` takes down the incident's facts for the outbox, with the checkpoint that `lineage` chooses.

After the commit:

6. `notifier` claims a channel that has notices waiting.
7. `delivery` sends the next of them, and decides what the result means. `wording` finds the words, the
   channel's module in `kinds` gives them their form, and `posting` makes the request.

From stage 4 on a page is one of the `debts`, until a channel accepts it or a person dismisses it. `answers`
holds what else people can say to an incident. Two kinds of message are about no incident: `finishes` join at
stage 6, and the `disk_alarm` at stage 7.
"""
