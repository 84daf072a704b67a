// Takes an app's URL, the same without a content security policy, another sandbox's URL, the API's,
// the app's sandbox, and the binary.
import { deepEqual, equal } from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { chromium } from 'playwright-core'

/* global document, window -- in the functions that the page runs */

const [app, unconfined, other, api, sandbox, binary] = process.argv.slice(2)
const rules = 'MAP *.apps.test 127.0.0.1, MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'
const args = [`--host-resolver-rules=${rules}`, '--no-proxy-server']
const browser = await chromium.launch({ executablePath: '/usr/bin/chromium', args })
const context = await browser.newContext()
context.setDefaultTimeout(300_000)

async function open(url) {
  const page = await context.newPage()
  const connected = page.waitForEvent('console', (message) => message.text() === '[vite] connected.')
  await page.goto(url)
  await Promise.all([connected, page.getByText('first').waitFor()])
  equal(new URL(page.url()).search, '')
  return page
}
const read = (page, url, options = {}) =>
  page.evaluate(([url, options]) => fetch(url, options).then((it) => it.text(), () => 'refused'), [url, options])

const [page, loose, neighbour] = [await open(app), await open(unconfined), await open(other)]
await read(page, '/login')
await page.reload()
deepEqual([await read(page, '/me'), await read(neighbour, '/me')], ['login=ann', ''])
equal(await page.evaluate(() => document.cookie), '')

await read(neighbour, '/login')
const theirs = new URL(other).origin
for (const from of [page, loose]) {
  for (const url of [`${theirs}/me`, `${theirs}/main.js`, `${api}/openapi.json`, `${api}/v1/sandboxes`]) {
    for (const credentials of ['include', 'omit']) equal(await read(from, url, { credentials }), 'refused', url)
  }
  const loads = (source) =>
    new Promise((done) => {
      const script = Object.assign(document.createElement('script'), { src: source })
      ;[script.onload, script.onerror] = [() => done(true), () => done(false)]
      document.head.append(script)
    })
  deepEqual([await from.evaluate(loads, '/main.js'), await from.evaluate(loads, `${theirs}/main.js`)], [true, false])
  const opens = (url) =>
    new Promise((done) => Object.assign(new WebSocket(url, 'vite-ping'), { onopen: () => done(true), onerror: () => done(false) }))
  const socket = (origin) => from.evaluate(opens, origin.replace('http', 'ws'))
  deepEqual([await socket(new URL(from.url()).origin), await socket(theirs)], [true, false])
  // The app answers on its own name, and the API does not.
  equal((await read(from, '/openapi.json')).includes('openapi'), false)
}

await page.evaluate(() => (window.sameLoad = true))
execFileSync(binary, ['exec', '-n', sandbox, '--', 'sed', '-i', 's/first/second/', 'main.js'])
await page.getByText('second').waitFor()
equal(await page.evaluate(() => window.sameLoad), true)
await browser.close()
