// What the overview shows before any run exists.

import { session } from "../../data/session.js";
import { h } from "../../lib/dom.js";
import { copyButton } from "../../ui/controls.js";
import { card } from "../../ui/layout.js";

const PYTHON = `import random
import stepwatch

with stepwatch.init(project="first", config={"lr": 3e-4}) as run:
    for step in range(200):
        run.log({"reward": step / 200 + random.gauss(0, 0.05)}, step=step)`;

export function firstRunGuide() {
  const url = document.baseURI.replace(/\/$/, "");
  const environment = `export STEPWATCH_URL=${url}${session.required ? " STEPWATCH_TOKEN=<your token>" : ""}`;
  const authorization = session.required ? '  -H "Authorization: Bearer $STEPWATCH_TOKEN" \\\n' : "";
  const ways = {
    "Install it where you train": "pip install path/to/stepwatch  # your checkout, or git+ and its URL",
    "Point your shell at this server": environment,
    "Log from Python": PYTHON,
    "Or from anything that speaks HTTP":
      `curl ${url}/api/v1/runs/first/points \\\n${authorization}  -H "Content-Type: application/json" \\\n` +
      `  -d '{"rows": [{"step": 1, "metrics": {"loss": 0.9}}]}'`,
    "Or import logs that you already have": "stepwatch import path/to/logs",
  };
  return h(
    "div",
    { class: "first-run", "data-key": "first-run" },
    h("h1", {}, "Send your first run"),
    h(
      "p",
      { class: "muted" },
      "It appears here as soon as it logs a point, already watched by the built-in rules.",
    ),
    Object.entries(ways).map(([title, code]) =>
      card(title, copyButton(code, `Copy: ${title}`), h("pre", {}, code)),
    ),
  );
}
