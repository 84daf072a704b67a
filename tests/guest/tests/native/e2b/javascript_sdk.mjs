// Drives E2B's JavaScript SDK through every call that caisson supports.

import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import * as e2b from 'e2b'

const { Sandbox } = e2b
const { equal, deepEqual, ok, rejects } = assert
ok(process.env.E2B_API_URL && process.env.E2B_SANDBOX_URL)
const PORT = process.env.SITE_PORT
const LONG = 600_000
const HOUR = 3_600_000
const patient = { timeoutMs: LONG }
const lasting = { timeoutMs: HOUR, requestTimeoutMs: LONG }

const sh = async (box, line, options) => (await box.commands.run(line, { ...patient, ...options })).stdout
const listed = async (query) => (await Sandbox.list({ query }).nextItems()).map((it) => it.sandboxId)
const names = (entries) => entries.map((it) => it.name)

async function until(holds) {
  for (const deadline = Date.now() + LONG; !(await holds()); await sleep(200)) {
    ok(Date.now() < deadline, `gave up waiting for ${holds}`)
  }
}

async function description(box) {
  const info = await box.getInfo()
  deepEqual([info.templateId, info.state], ['base', 'running'])
  deepEqual(await listed({ metadata: info.metadata }), [box.sandboxId])
  deepEqual(await listed({ state: ['paused'] }), [])
  await box.setTimeout(3 * HOUR)
  ok((await box.getInfo()).endAt - info.endAt > HOUR)
  const [sample] = await box.getMetrics()
  ok(sample.cpuCount === 1 && sample.memUsed > 0 && sample.diskUsed < sample.diskTotal)
}

async function commands(box) {
  equal(await sh(box, 'echo $(whoami) $PWD $A $B', { envs: { B: 'é' } }), 'user /home/user 1 é\n')
  equal(await sh(box, 'whoami; pwd; cat', { user: 'root', cwd: '/tmp' }), 'root\n/tmp\n')
  await rejects(sh(box, 'echo oops >&2; exit 3'), { exitCode: 3, stderr: 'oops\n' })
  await rejects(sh(box, 'true', { cwd: '/missing' }), e2b.InvalidArgumentError)
  await rejects(sh(box, 'sleep 9999', { timeoutMs: 1000 }), e2b.TimeoutError)

  const cat = await box.commands.run('cat', { ...patient, background: true, stdin: true })
  equal((await box.commands.list()).find((it) => it.pid === cat.pid).args.at(-1), 'cat')
  await cat.disconnect()
  const again = await box.commands.connect(cat.pid, patient)
  await box.commands.sendStdin(cat.pid, 'abc')
  await box.commands.closeStdin(cat.pid)
  equal((await again.wait()).stdout, 'abc')

  const sleeper = await box.commands.run('sleep 9999', { ...patient, background: true })
  ok(await sleeper.kill())
  await rejects(sleeper.wait(), { exitCode: 137 })
  equal(await box.commands.kill(sleeper.pid), false)
}

async function terminal(box) {
  let screen = ''
  const onData = (data) => void (screen += Buffer.from(data))
  const open = () => box.pty.create({ ...patient, rows: 24, cols: 80, onData() {} })
  const first = await open()
  await first.disconnect()
  const shell = await box.pty.connect(first.pid, { ...patient, onData })
  await box.pty.resize(shell.pid, { rows: 31, cols: 101 })
  await box.pty.sendInput(shell.pid, Buffer.from('stty size; exit\n'))
  await shell.wait()
  assert.match(screen, /31 101/)
  ok(await box.pty.kill((await open()).pid))
}

async function files({ files: fs }) {
  const blob = Uint8Array.from({ length: 300_000 }, (_, at) => at)
  equal((await fs.write('d/é &.txt', 'hé')).path, '/home/user/d/é &.txt')
  equal(await fs.read('~/d/é &.txt'), 'hé')
  await fs.write('/tmp/raw', new Blob([blob]).stream(), { useOctetStream: true })
  await fs.write('/tmp/zipped', blob.buffer, { gzip: true, user: 'root' })
  await fs.writeFiles([{ path: '/tmp/form', data: blob.buffer }, { path: 'd/e/empty', data: '' }])
  deepEqual(await fs.read('/tmp/raw', { format: 'bytes' }), blob)
  for (const [path, format] of [['/tmp/zipped', 'blob'], ['/tmp/form', 'stream']]) {
    deepEqual(await new Response(await fs.read(path, { format })).arrayBuffer(), blob.buffer)
  }
  equal(await fs.read('d/e/empty'), '')

  const { type, size, owner } = await fs.getInfo('/tmp/zipped')
  deepEqual([type, size, owner], ['file', blob.length, 'root'])
  deepEqual(names(await fs.list('d', { depth: 2 })), ['e', 'empty', 'é &.txt'])
  deepEqual([await fs.makeDir('m/n'), await fs.makeDir('m/n')], [true, false])
  equal((await fs.rename('m/n', 'o/p')).path, '/home/user/o/p')
  await fs.remove('o')
  deepEqual([await fs.exists('m'), await fs.exists('o')], [true, false])
  await rejects(fs.read('o'), e2b.FileNotFoundError)
}

async function signedUrls(box) {
  const body = new FormData()
  body.append('file', new Blob(['one']))
  const up = await box.uploadUrl('signed', { useSignatureExpiration: 3600 })
  equal((await fetch(up, { method: 'POST', body })).status, 200)
  equal(await (await fetch(await box.downloadUrl('signed'))).text(), 'one')
  equal((await fetch(up)).status, 401)
}

async function watches(box) {
  const seen = []
  const onEvent = (event) => void seen.push(`${event.type} ${event.name}`)
  const watch = await box.files.watchDir('d', onEvent, { ...patient, recursive: true })
  await sh(box, 'echo >d/e/a; rm d/e/a')
  await until(() => seen.includes('remove e/a'))
  equal(seen[0], 'create e/a')
  await watch.stop()
  await rejects(box.files.watchDir('missing', onEvent), e2b.FileNotFoundError)
}

async function network(box) {
  async function reaches(box, expected) {
    for (const host of ['allowed.test', 'other.test']) {
      const word = host === expected ? 'allowed' : 'denied'
      const got = await sh(box, `wget -qO- 'http://${host}:${PORT}/?${word}' || true`)
      equal(got.includes('hello'), host === expected, host)
    }
  }
  await reaches(box, 'allowed.test')
  await box.updateNetwork({ allowInternetAccess: false })
  await reaches(box, null)
  const network = { allowOut: [`other.test:${PORT}`], denyOut: [e2b.ALL_TRAFFIC] }
  const narrow = await Sandbox.create({ ...lasting, network })
  await reaches(narrow, 'other.test')
  await narrow.kill()
}

async function copies(box) {
  await box.files.write('mark', 'old')
  deepEqual([await box.pause(), await box.pause(), await box.isRunning()], [true, false, false])
  ok(await (await Sandbox.connect(box.sandboxId, lasting)).isRunning())

  const { snapshotId } = await box.createSnapshot({ name: 'mine' })
  deepEqual(await box.listSnapshots().nextItems(), [{ snapshotId, names: ['mine'] }])
  ok(await e2b.Template.exists('mine'))
  await box.files.write('mark', 'new')
  const lifecycle = { onTimeout: 'pause', autoResume: true }
  const copy = await Sandbox.create(snapshotId, { ...lasting, lifecycle })
  await copy.setTimeout(1000)
  await until(async () => (await copy.getInfo()).state === 'paused')
  equal(await copy.files.read('mark'), 'old')
  await copy.kill()
  deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot('mine')], [true, false])

  const [fork] = await box.fork(lasting)
  equal(await fork.files.read('mark'), 'new')
  deepEqual([await fork.kill(), await fork.kill(), await fork.isRunning()], [true, false, false])
  await rejects(sh(fork, 'true'), e2b.SandboxNotFoundError)
  await rejects(Sandbox.connect(fork.sandboxId), e2b.SandboxNotFoundError)
}

async function refusals(box) {
  await rejects(box.updateNetwork({ egressProxy: { address: 'other.test:1080' } }), /501.*egressProxy/)
  await rejects(Sandbox.create({ apiKey: 'e2b_0123' }), e2b.AuthenticationError)
}

async function templates() {
  const { Template } = e2b
  const template = Template({ fileContextPath: process.env.CONTEXT })
    .fromImage('shell')
    .setUser('guest')
    .copy('www/*.html', 'site/', { mode: 0o600 })
    .runCmd('whoami >who')
  const log = []
  const options = { cpuCount: 1, memoryMB: 256, onBuildLogs: (entry) => log.push(entry.message) }
  const built = await Template.build(template, 'app:v1', options)
  ok(log.some((message) => message.includes('DONE')))
  deepEqual((await Template.getTags('app')).map((it) => [it.tag, it.buildId]), [['v1', built.buildId]])
  const made = await Sandbox.create('app:v1', lasting)
  equal(await sh(made, 'pwd; cat who; stat -c "%U %a %n" site/*'), '/home/guest\nguest\nguest 600 site/index.html\n')
  await made.kill()
}

const box = await Sandbox.create({ ...lasting, envs: { A: '1' }, metadata: { 'a b': '50% +é&=' } })
for (const step of [description, commands, terminal, files, signedUrls, watches, network, copies, refusals]) {
  await step(box)
}
await box.kill()
await templates()
deepEqual(await listed(), [])
// The handle of the killed terminal, which nothing awaits, must not keep the process.
process.exit(0)
