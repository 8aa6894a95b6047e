"""What Transformers and TRL, verl, Stable-Baselines3 and Megatron print, amid everything else."""

import re
from typing import Any

from stepwatch.logs.formats.base import LineReader
from stepwatch.logs.formats.step_lines import StepLines
from stepwatch.logs.records import Records
from stepwatch.logs.sink import Sink, quoted
from stepwatch.logs.steps import is_step_name, is_sure_step_name
from stepwatch.logs.values import (
    NUMBER,
    float_of,
    number_of,
    parse_dict,
    plain_name,
    setting_of,
    step_of,
    time_of,
)

_MAX_LINE_LENGTH = 1 << 18
_MAX_CONFIG_LINES = 5000
_RAY_PREFIX = re.compile(r"^\([\w.]* ?pid=\d+[^)]*\) ")


class ConsoleReader(LineReader):
    """Offers each line to every dialect. The other lines are noise, unless the log is in none of them."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self._tables = _BoxedTables(sink, self.records)
        self._dicts = _PrintedDicts(sink)
        self._dialects = (_Verl(sink), _Megatron(sink), self._dicts, self._tables)
        self._others = StepLines(sink)
        self._rows_in_dialects = 0

    @property
    def knows_dialect(self) -> bool:
        return self._rows_in_dialects + self.records.count > 0

    @property
    def _reads_others(self) -> bool:
        """One printed dictionary does not make it a Trainer's log, nor do DeepSpeed's lines make it none."""
        return self._others.has_outcomes or self._rows_in_dialects + self.records.count < 2

    @property
    def is_sure(self) -> bool:
        """Whether this is a training log, and not just text with a step in it."""
        return self.knows_dialect or self._others.is_sure

    @property
    def chose_early(self) -> bool:
        return super().chose_early or (self._reads_others and self._others.records.chose_early)

    def read(self, line: str) -> None:
        if line and len(line) <= _MAX_LINE_LENGTH:
            line = line.replace("\N{NO-BREAK SPACE}", " ")  # copied from a web page
            span = self.sink.span
            if any(dialect.read(line) for dialect in self._dialects):
                self._rows_in_dialects += self.sink.span is not span
                self._dicts.has_begun = self._rows_in_dialects > 0
            elif self._reads_others:
                self._others.read(line)

    def pause(self) -> None:
        if self._reads_others:
            self._others.records.flush()
        super().pause()

    def close(self) -> None:
        self._tables.close()
        if not self.knows_dialect:
            self._others.close()
        super().close()


class _PrintedDicts:
    """Transformers and TRL: `{'loss': 0.5, 'epoch': 0.1}`. Without a step, training lines count from 1."""

    _START = re.compile(r"""\{['"]""")
    _LOOKS_LOGGED = re.compile(r"""\{['"](?:eval_)?loss['"]: """)
    _STEP_BEFORE = re.compile(r"[Gg]lobal[ _]step:? (\d{1,18})\W*$")  # OpenRLHF

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._step = 0
        self.has_begun = False  # training has logged something, in any dialect
        self._has_plain_loss = False
        self._has_own_steps = False
        self._epoch = 0.0

    def read(self, line: str) -> bool:
        if not (start := self._START.search(line)):
            return False
        text = line[start.start() : line.rfind("}") + 1]
        # Several ranks may print onto one line.
        pieces = [text] if (whole := parse_dict(text)) else re.findall(r"\{[^{}]*\}", text)
        dicts = [whole] if whole else list(filter(None, map(parse_dict, pieces)))
        before = self._STEP_BEFORE.search(line[: start.start()][-60:])
        added = [self._add(fields, int(before[1]) if before else None) for fields in dicts]
        if len(dicts) < len(self._LOOKS_LOGGED.findall(line)):
            self._sink.skip(f"{quoted(line[start.start() :])} is cut off")
        return any(added)

    def _add(self, fields: dict[str, Any], step: int | None) -> bool:
        metrics = {name: n for name, value in fields.items() if (n := float_of(value)) is not None}
        is_mostly_numbers = len(metrics) * 2 >= sum(value is not None for value in fields.values())
        own_step = self._take_step(fields, metrics)
        step = step if own_step is None else own_step
        is_aside = any(name.startswith(("eval_", "test_", "train_runtime")) for name in metrics)
        has_loss = "loss" in metrics
        is_other_loss = not self._has_plain_loss and not is_aside and any("loss" in name for name in metrics)
        # The Trainer adds the epoch to all that it logs. So may a printed config, but before training starts.
        is_placed = "epoch" in metrics or step is not None
        may_start = is_aside or is_other_loss or (step is not None and not self._sink.options.discovered)
        is_logged = has_loss or "eval_loss" in metrics or (is_placed and (may_start or self.has_begun))
        if not (is_logged and is_mostly_numbers):
            return False
        self._has_plain_loss |= has_loss
        if step is not None and (has_loss or is_other_loss):
            self._step, self._has_own_steps = step, True
        elif (has_loss or is_other_loss) and not self._has_own_steps:
            self._count_line(metrics.get("epoch", self._epoch))
        if "train_runtime" in metrics:
            self._sink.facts.ended_at = self._step if step is None else step
        self._sink.add(self._step if step is None else step, metrics)
        return True

    def _take_step(self, fields: dict[str, Any], metrics: dict[str, float]) -> int | None:
        wanted = self._sink.options.step_key
        for name in fields:
            if plain_name(name) == plain_name(wanted) if wanted else is_sure_step_name(name):
                metrics.pop(name, None)
                done, _, total = str(fields[name]).partition("/")  # ms-swift prints 10/438
                self._sink.facts.total_steps = step_of(number_of(total)) or self._sink.facts.total_steps
                return step_of(number_of(done))
        return None

    def _count_line(self, epoch: float) -> None:
        self._step += 1
        self._sink.facts.note("step", "the printed lines have no step, so those with a loss count from 1")
        if epoch < self._epoch:
            self._sink.note("epoch", "the epoch goes back, so this may be another job; the count goes on")
        self._epoch = epoch


class _Verl:
    """`step:3 - actor/pg_loss:0.1 - ...`, after the config, which is printed as an indented dictionary."""

    _LINE = re.compile(r"(?<![a-z_/])step:(\d{1,18}) - (?=\S+:\S)")
    # A progress bar or Ray's "[repeated 3x]" may follow the last value directly.
    _PAIR = re.compile(rf"([^:]+(?::[^:\d\s][^:]*)*?):(?:[\w.]+\()?({NUMBER})(?![\d.])", re.IGNORECASE)

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._config_lines: list[str] = []
        self._open_braces = 0

    def read(self, line: str) -> bool:
        if not (start := self._LINE.search(line)):
            return self._read_config(line)
        metrics = {}
        for piece in line[start.end() :].split(" - "):
            if pair := self._PAIR.match(piece[:600]):
                metrics[pair[1]] = float(pair[2])
            else:
                self._sink.note("pair", f"left out {quoted(piece)}: not a name and a number")
        self._sink.add(int(start[1]), metrics)
        return True

    def _read_config(self, line: str) -> bool:
        if not self._config_lines and "{'actor_rollout_ref':" not in line:
            return False
        text = _RAY_PREFIX.sub("", line)
        if self._config_lines and not text.startswith(" "):
            return False  # another process printed in between
        self._config_lines.append(text)
        self._open_braces += text.count("{") - text.count("}")
        if self._open_braces <= 0 or len(self._config_lines) > _MAX_CONFIG_LINES:
            self._sink.facts.config.update(parse_dict("\n".join(self._config_lines)) or {})
            self._config_lines, self._open_braces = [], 0
        return True


class _Megatron:
    """`iteration 5/ 200 | lm loss: 1.0E+01 | ...`, validation lines, and the table of arguments."""

    _ITERATION = re.compile(r"\biteration[ =] *(\d{1,18}) */ *(\d{1,18}) \|")
    _VALIDATION = re.compile(r"validation loss at (?:iteration (\d{1,18}))?([^|]*)\|")
    _ARGUMENT = re.compile(r"(?:^|: ) ? ?(\w+) \.{3,} (.*)")
    # Early versions have no colon, and some forks an equals sign.
    _FIELD = re.compile(rf"(.*?[^\s:=])[\s:=]+({NUMBER})", re.IGNORECASE)
    _TIME = re.compile(r"\[([\d: .-]{19,26})\]")

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._step = 0
        self._in_arguments = False
        self._ends_lines_with_bar = False

    def read(self, line: str) -> bool:
        if iteration := self._ITERATION.search(line):
            self._step, self._sink.facts.total_steps = int(iteration[1]), int(iteration[2])
            stamp = self._TIME.search(line, 0, iteration.start())
            time = time_of(stamp[1]) if stamp else None
            self._sink.add(self._step, self._pairs(line[iteration.end() :]), time)
        elif validation := self._VALIDATION.search(line):
            kind = "test" if "test" in validation[2] else "validation"
            # The names that Megatron gives these in TensorBoard.
            metrics = {
                re.sub("( value| PPL)?$", "", name) + f" {kind}" + " ppl" * name.endswith(" PPL"): value
                for name, value in self._pairs(line[validation.end() :]).items()
            }
            self._sink.add(int(validation[1] or self._step), metrics)
        elif "[after training is done]" in line:
            self._sink.facts.ended_at = self._step
        elif "arguments ---" in line:
            self._in_arguments = "end of" not in line
        elif self._in_arguments and (argument := self._ARGUMENT.search(line[:2000])):
            self._sink.facts.config[argument[1]] = setting_of(argument[2])
        else:
            return False
        return True

    def _pairs(self, text: str) -> dict[str, float]:
        *fields, rest = text.split("|")
        self._ends_lines_with_bar |= not rest.strip()
        if not self._ends_lines_with_bar:
            fields.append(rest)
        elif self._FIELD.fullmatch(rest.strip()[:300]):
            self._sink.note("cut", f"left out {quoted(rest)}, which may be cut off")
        pairs = (self._FIELD.fullmatch(field.strip()[:300]) for field in fields)
        return {pair[1]: float(pair[2]) for pair in pairs if pair}


class _BoxedTables:
    """The two-column boxes of Stable-Baselines3, its forerunners and Spinning Up."""

    _BORDER = re.compile(r"(?<![-|+])-{9,}\s*$")
    _CELLS = re.compile(r"\| ?( *)([^|\s][^|]*)\|([^|]*)\|\s*$")

    def __init__(self, sink: Sink, records: Records) -> None:
        self._sink = sink
        self._records = records
        self._fields: dict[str, str] = {}
        self._section = ""
        self._section_is_indented = False

    def read(self, line: str) -> bool:
        if self._BORDER.search(line[-500:]):
            self._end_table()
            return True
        if line.count("|") < 3 or not (cells := self._CELLS.search(line[-500:])):
            return False
        is_indented, name, value = bool(cells[1]), cells[2].strip(), cells[3].strip()
        if name.endswith("/") and not value:
            self._section, self._section_is_indented = name, False
            return True
        # A key outside any section is not indented; but in pasted text, none may be.
        if self._section_is_indented and not is_indented:
            self._section = ""
        self._section_is_indented |= is_indented
        if self._section + name in self._fields:  # the border between two tables is missing
            section = self._section
            self._end_table()
            self._section = section
        self._fields[self._section + name] = value
        return True

    def close(self) -> None:
        if any(map(is_sure_step_name, self._fields)):
            self._end_table()
        elif self._is_logged():
            self._sink.skip("the last table is cut off")

    def _end_table(self) -> None:
        if self._is_logged():
            self._records.add(self._fields)
        self._fields, self._section = {}, ""

    def _is_logged(self) -> bool:
        wanted = self._sink.options.step_key
        is_numeric = any(number_of(value) is not None for value in self._fields.values())
        return is_numeric and any(is_step_name(n) or n == wanted or "/" in n for n in self._fields)
