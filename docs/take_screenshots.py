"""Save screenshots of the report and the review page in docs/figures. Requires Playwright and Chromium.

python docs/take_screenshots.py
"""

import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

DUTI_EXECUTABLE = Path(sysconfig.get_path("scripts")) / "duti"
FIGURE_DIRECTORY = Path(__file__).parent / "figures"
SCALE_FACTOR = 1.5
IDLE_SELECTOR = "#progress[aria-busy=false]"


def capture_report(browser: Browser, working_directory: Path) -> None:
    page = browser.new_page(viewport={"width": 1100, "height": 1020}, device_scale_factor=SCALE_FACTOR)
    page.goto((working_directory / "duti-demo" / "report.html").as_uri())
    # Show the commands with relative paths, so that the figure does not contain a temporary directory.
    page.locator("code.command").evaluate_all(
        "(nodes, prefix) => nodes.forEach((node) => node.innerText = node.innerText.replaceAll(prefix, ''))",
        f"{working_directory.resolve()}/",
    )
    page.screenshot(path=FIGURE_DIRECTORY / "report.png")


def capture_review(browser: Browser, working_directory: Path) -> None:
    """Capture the review page after one verdict, so that it shows the Undo button."""
    page = browser.new_page(viewport={"width": 1280, "height": 720}, device_scale_factor=SCALE_FACTOR)
    command = [DUTI_EXECUTABLE, "review", "duti-demo", "--no-browser"]
    with subprocess.Popen(command, cwd=working_directory, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(next(line for line in server.stdout if "http://" in line).split()[-1])
            page.wait_for_selector(IDLE_SELECTOR)
            page.keyboard.press("t")
            page.wait_for_selector(IDLE_SELECTOR)
            page.screenshot(path=FIGURE_DIRECTORY / "review.png")
        finally:
            server.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        subprocess.run([DUTI_EXECUTABLE, "demo", "--no-browser"], cwd=directory, check=True)
        browser_path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        chromium = playwright.chromium.launch(executable_path=browser_path)
        capture_report(chromium, Path(directory))
        capture_review(chromium, Path(directory))
