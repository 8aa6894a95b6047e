"""Makes the README's screenshot from `stepwatch serve --demo`: `python -m benchmarks.screenshot`."""

import sys
import tempfile
from pathlib import Path

from benchmarks.browser import open_page
from benchmarks.serving import fetch_json, free_port, serving, wait_until

TARGET = Path(__file__).parents[1] / "docs" / "screenshot.png"
RUN = "demo-grpo-k3-overflow"
STEPS_AFTER_THE_ALERT = 25
SIX_CHARTS_SHOW_CHECKPOINTS = """[...document.querySelectorAll(".plot")]
    .filter((plot) => plot.data?.some((trace) => trace.name === "checkpoint")).length >= 6"""


def main() -> None:
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "stepwatch_server",
        "serve",
        "--demo",
        "--port",
        str(port),
        "--db",
        "demo.db",
    ]
    with (
        tempfile.TemporaryDirectory() as folder,
        open_page(height=1215, scale=1.5) as page,
        serving(command, port, Path(folder), STEPWATCH_DIR=folder) as served,
    ):

        def has_failed() -> bool:
            run = fetch_json(f"{served.url}/api/v1/runs/{RUN}")
            alert = run["worst_alert"]
            return bool(run["health"] == "critical" and run["step"] >= alert["step"] + STEPS_AFTER_THE_ALERT)

        wait_until(has_failed, pause=0.2)
        page.goto(f"{served.url}/runs/{RUN}")
        wait_until(lambda: page.evaluate(SIX_CHARTS_SHOW_CHECKPOINTS), timeout=60)
        page.screenshot(path=TARGET)
    print(f"wrote {TARGET}")


if __name__ == "__main__":
    main()
