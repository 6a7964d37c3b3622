"""The Chromium on PATH, driven by Playwright."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

from bridge.gate import operator_token

_FLAGS = ["gpu", "quic", "background-networking", "component-update", "sync"]
expect.set_options(timeout=30_000)


@asynccontextmanager
async def chromium():
    path = shutil.which("chromium") or pytest.skip("needs chromium")
    async with async_playwright() as playwright:
        arguments = ["--no-first-run", *(f"--disable-{flag}" for flag in _FLAGS)]
        async with await playwright.chromium.launch(executable_path=path, args=arguments) as browser:
            yield browser


async def sign_in(page, proxy, section="", token=None):
    await page.goto(f"{proxy.url}/ui#{section}")
    await page.get_by_label("Operator token").fill(token or operator_token(proxy.bridge.config))
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("navigation")).to_be_visible()


async def overflows(page):
    return await page.evaluate("document.documentElement.scrollWidth > innerWidth")
