"""Notices as Slack messages. All text is escaped, and users' text goes where Slack does not format it."""

from collections.abc import Sequence
from typing import Any

from stepwatch_server.alerts import grouping, wording
from stepwatch_server.alerts.wording import TextSparkline
from stepwatch_server.errors import InvalidInput
from stepwatch_server.store.outbox import PAGES, Finish, Notice

Block = dict[str, Any]
Message = dict[str, Any]

DRAWS_SPARKLINES = True

_MAX_HEADER = 150
_MAX_SECTION = 3000
_MAX_FIELD = 2000
_MAX_TEXT = 4000
_MAX_BLOCKS = 50
_MAX_NAME = 80
_MAX_ITEMS = 5

_MOVES = {"rose": "rose", "fell": "fell", "non-finite": "turned non-finite"}
_MARKS = {"critical": "🔴", "warning": "🟠", "info": "🔵", "resolved": "🟢"}


def secret_for(given: str | None) -> None:
    if given:
        raise InvalidInput("secret: only a channel of kind 'webhook' is signed")


def headers(secret: str | None, body: Message, content: bytes) -> dict[str, str]:
    return {}


def compose(notices: Sequence[Notice], base: str, sparkline: TextSparkline | None = None) -> Message:
    return digest(notices, base) if len(notices) > 1 else message(notices[0], base, sparkline)


def escape(text: str, limit: int) -> str:
    """Disarm mentions and links, then shorten without cutting an entity."""
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    if len(escaped) <= limit:
        return escaped
    kept = escaped[: limit - 1]
    if kept.rfind("&") > kept.rfind(";"):
        kept = kept[: kept.rfind("&")]
    return f"{kept}…"


def announcement(news: wording.Announcement, base: str) -> Message:
    return _message(news.text, base, [_section(news.text), _links(_link(base, "Open Stepwatch"))])


def message(notice: Notice, base: str, sparkline: TextSparkline | None = None) -> Message:
    headline = f"{_mark(notice)} {wording.headline(notice)}"
    account = wording.account(notice)
    blocks = [_header(headline), _section(account)]
    blocks += _mentions([notice])
    if notice.output:
        blocks.append(_section(f"The end of its output:\n{_escapable_tail(notice.output)}"))
    if sparkline:
        blocks.append(_section(_drawn(sparkline)))
    for quote in notice.quotes:
        blocks.append(_section(f"A sample from {quote.side} the onset, step {quote.step:,}:\n{quote.text}"))
    blocks.append({"type": "section", "fields": [_plain(fact, _MAX_FIELD) for fact in _facts(notice)]})
    if notice.event in PAGES:
        blocks += [_section(text) for text in _explanations(notice)]
    link = wording.link(notice, base)
    blocks.append(_links(_link(link, "Open the run at the onset"), _link(f"{base}/alerts", "All alerts")))
    quoted = f"\n{_escapable_tail(notice.output)}" if notice.output else ""
    return _message(f"{headline}\n{account}{quoted}", link, blocks)


def digest(notices: Sequence[Notice], base: str) -> Message:
    """One line for each notice, in order."""
    headline = wording.digest_headline(notices)
    lines = []
    for notice in notices:
        run = _link(wording.link(notice, base), notice.run_name)
        title = escape(wording.title(notice), _MAX_NAME)
        step = wording.last_step(notice)
        lines.append(f"{_mark(notice)} {wording.label(notice)}: {title} in {run}, step {step:,}")
    blocks = [_header(headline), *_mentions(notices), *_packed(lines)]
    blocks.append(_links(_link(f"{base}/alerts", "All alerts")))
    names = ", ".join(dict.fromkeys(notice.run_name for notice in notices))
    return _message(f"{headline}\n{names}", f"{base}/alerts", blocks)


def finished(finishes: Sequence[Finish], base: str) -> Message:
    headline = f"🏁 {wording.finished_headline(finishes)}"
    links = [f"{base}/runs/{finish.run}" for finish in finishes]
    accounts = [wording.finished_account(finish) for finish in finishes]
    if len(finishes) == 1:
        blocks = [_header(headline), _section(accounts[0]), _links(_link(links[0], "Open the run"))]
        return _message(f"{headline}\n{accounts[0]}", links[0], blocks)
    lines = [
        f"{_link(link, finish.run_name)}: {escape(account, _MAX_HEADER * 2)}"
        for finish, link, account in zip(finishes, links, accounts, strict=True)
    ]
    names = ", ".join(finish.run_name for finish in finishes)
    return _message(f"{headline}\n{names}", base, [_header(headline), *_packed(lines)])


def simplified(full: Message) -> Message:
    """Slack may dislike something in the blocks. A plain page is better than none."""
    return {key: value for key, value in full.items() if key != "blocks"}


def _message(text: str, link: str, blocks: list[Block]) -> Message:
    # Notifications show `text`, and it stands alone if the blocks are refused.
    address = escape(link, _MAX_TEXT // 2)
    whole = f"{escape(text, _MAX_TEXT - len(address) - 1)}\n{address}"
    return {"text": whole, "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _mentions(notices: Sequence[Notice]) -> list[Block]:
    """Good news wakes nobody."""
    members = [notice.slack_member for notice in notices if notice.event != "resolved"]
    mentions = " ".join(f"<@{member}>" for member in dict.fromkeys(members) if member)
    return [{"type": "section", "text": _formatted(mentions)}] if mentions else []


def _escapable_tail(output: str) -> str:
    """Cut from the front, so that escaping does not push the last line over a limit."""
    while len(escape(output, _MAX_SECTION)) > _MAX_FIELD:
        output = output[len(output) // 10 :]
    return output


def _mark(notice: Notice) -> str:
    return _MARKS["resolved" if notice.event == "resolved" else notice.findings[0].severity]


def _drawn(line: TextSparkline) -> str:
    values = f"{wording.number(line.first_value)} → {wording.number(line.last_value)}"
    return f"{line.bars}  {line.metric}: {values}, steps {line.first_step:,} to {line.last_step:,}"


def _facts(notice: Notice) -> list[str]:
    leading = notice.findings[0]
    facts = [
        f"Run: {notice.run_name}",
        f"Project: {notice.project}" + (f"\nOwner: {notice.owner}" if notice.owner else ""),
        f"Rule: {leading.rule}" + ("" if leading.rank is None else f", on rank {leading.rank}"),
        f"Onset: step {notice.onset_step:,}",
    ]
    if notice.event == "resolved":
        resumed = notice.recovery and notice.recovery.checkpoint
        return [*facts, f"Resumed from: {resumed[1]}"] if resumed else facts
    if notice.checkpoint:
        step, path = notice.checkpoint
        facts.append(f"Last checkpoint before it: step {step:,}" + (f", {path}" if path else ""))
    for finding in notice.findings:
        if finding.action and finding.severity == "critical":
            asked = "stop" if finding.action == "stop" else "save a checkpoint"
            return [*facts, f"Action: {finding.rule} asks the run to {asked}"]
    return facts


def _explanations(notice: Notice) -> list[str]:
    leading, *others = notice.findings
    moves = [
        f"{signal.metric} {_MOVES[signal.movement]} at step {signal.step:,}"
        for signal in grouping.signals(notice.findings)
    ]
    lists = {
        "Also firing": [f"{other.title} ({other.rule}, step {other.step:,})" for other in others],
        "Signals, in the order they moved": moves,
        "Likely causes": list(leading.causes),
        "What to try": list(leading.advice),
    }
    return ["\n• ".join([f"{title}:", *_first_few(items)]) for title, items in lists.items() if items]


def _first_few(items: list[str]) -> list[str]:
    return items if len(items) <= _MAX_ITEMS else [*items[: _MAX_ITEMS - 1], "and more"]


def _plain(text: str, limit: int) -> Block:
    return {"type": "plain_text", "text": escape(text, limit) or " ", "emoji": False}


def _formatted(escaped: str) -> Block:
    # Without `verbatim`, Slack turns a bare @channel into a mention.
    return {"type": "mrkdwn", "text": escaped, "verbatim": True}


def _header(text: str) -> Block:
    return {"type": "header", "text": _plain(text, _MAX_HEADER)}


def _packed(escaped_lines: Sequence[str]) -> list[Block]:
    """In as few sections as will hold them, leaving room for three other blocks."""
    sections = [""]
    for line in escaped_lines:
        if sections[-1] and len(sections[-1]) + len(line) >= _MAX_SECTION:
            sections.append("")
        sections[-1] += f"{line}\n"
    return [{"type": "section", "text": _formatted(text.rstrip())} for text in sections[: _MAX_BLOCKS - 3]]


def _section(text: str) -> Block:
    return {"type": "section", "text": _plain(text, _MAX_SECTION)}


def _link(url: str, label: str) -> str:
    return f"<{escape(url, _MAX_FIELD)}|{escape(' '.join(label.split()), _MAX_NAME)}>"


def _links(*links: str) -> Block:
    return {"type": "context", "elements": [_formatted(link) for link in links]}
