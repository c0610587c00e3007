"""Sends one notification through Apprise. As a process of its own, it costs the daemon no memory.

Its stdin is JSON, since the URLs hold tokens and every user can read a command line.
"""

import json
import sys

import apprise


def main() -> int:
    """Returns the number of the first URL that failed, or 0."""
    asked, failed = json.load(sys.stdin), []
    # With Apprise's pictures, the receiver would fetch those from its maker's host.
    asset = apprise.AppriseAsset(
        app_id="Blitz", app_desc="Blitz", app_url="", image_url_mask="", image_url_logo=""
    )
    for number, url in enumerate(asked["urls"], start=1):
        target = apprise.Apprise(asset=asset)
        if not (
            target.add(url)
            and target.notify(asked["body"], asked["title"], body_format=apprise.NotifyFormat.TEXT)
        ):
            failed.append(number)
    return min(failed, default=0)


if __name__ == "__main__":
    sys.exit(main())
