"""A headless Chromium, driven by Playwright, which is imported only when one starts."""
