"""Saves a picture of a local page: python tools/screenshot.py runs/demo/report.html report.png"""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("picture", type=Path, help="the PNG to write")
    parser.add_argument("--width", type=int, default=1100, help="in CSS pixels")
    parser.add_argument("--height", type=int, help="keep only the top of the page (default: all of it)")
    parser.add_argument("--scale", type=float, default=1, help="2 is sharp on dense screens")
    parser.add_argument("--dark", action="store_true")
    args = parser.parse_args()
    if not args.page.is_file():
        parser.error(f"There is no file {args.page}.")
    if not (chromium := shutil.which("chromium")):
        parser.error("There is no chromium on PATH. Install it, as with: apt-get install chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(
            viewport={"width": args.width, "height": args.height or 800},
            device_scale_factor=args.scale,
            color_scheme="dark" if args.dark else "light",
            offline=True,
        )
        page.goto(args.page.resolve().as_uri())
        page.screenshot(path=args.picture, full_page=args.height is None)


if __name__ == "__main__":
    main()
