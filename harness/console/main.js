// `node main.js PATH/TO/ck-basal SCREENSHOTS` prints `{checks, failures}`.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";

import { chromium } from "playwright-core";

import { Stage } from "./stage.js";
import { STEPS } from "./steps.js";

const [program, screenshots] = process.argv.slice(2).map((path) => resolve(path));
const folders = process.env.PATH?.split(delimiter) ?? [];
const executablePath = folders.map((folder) => join(folder, "chromium")).find((path) => existsSync(path));
const args = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];

const report = { checks: 0, failures: /** @type {string[]} */ ([]) };
const stage = new Stage(program);
const browser = await chromium.launch({ executablePath, args });
try {
  await stage.start();
  const page = await browser.newPage({ viewport: { width: 1040, height: 640 } });
  /** @type {string[]} */
  const mishaps = [];
  page.on("dialog", (dialog) => dialog.dismiss().then(() => mishaps.push("a script ran")));
  page.on("pageerror", (error) => mishaps.push(error.message));
  page.on("console", (line) => /Content.Security/i.test(line.text()) && mishaps.push(line.text()));
  page.on("request", (it) => new URL(it.url()).pathname.startsWith("/console") || mishaps.push(it.url()));

  /** @param {string} name */
  const look = async (name) => {
    assert.equal(await page.locator("img, body script").count(), 0, `${name} has markup of a flow's`);
    assert.ok(!(await page.content()).includes("\u202e"), `${name} has a character that reorders text`);
    for (const [width, colorScheme] of /** @type {const} */ ([[360, "dark"], [1040, "light"]])) {
      await page.setViewportSize({ width, height: 640 });
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: join(screenshots, `${name}-${colorScheme}.png`), fullPage: true });
      assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= width, `${name} is too wide`);
    }
  };
  for (const [name, step] of Object.entries(STEPS)) {
    try {
      await step({ stage, page, look });
      assert.deepEqual(mishaps.splice(0), []);
      report.checks += 1;
    } catch (error) {
      console.error(name, error);
      report.failures.push(name);
    }
  }
} finally {
  await browser.close();
  await stage.stop();
}
console.log(JSON.stringify(report));
process.exitCode = report.failures.length > 0 ? 1 : 0;
