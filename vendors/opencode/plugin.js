// Written by `squadbus connect __VENDOR__`, and removed by `squadbus disconnect __VENDOR__`.
import { spawn } from "node:child_process"
import { setTimeout as delay } from "node:timers/promises"

const settings = __SETTINGS__
const WAKE_STATUS = 75

export const Squadbus = async ({ client, directory }) => {
  if (process.env[settings.workerVariable]) return {}

  const parents = new Map() // a subagent's session -> the session that started it
  const agents = new Map() // a session -> the opencode agent that last ran in it
  const working = new Set()
  const aborted = new Set()
  const lastWords = new Map()
  const waiters = new Map() // a session or a permission request -> the hook program that waits for it

  const rootOf = (id) => (parents.has(id) ? rootOf(parents.get(id)) : id)

  // Never rejects: an exception in a plugin would block the tool.
  const run = (name, id, fields, kind, waitsFor) =>
    new Promise((resolve) => {
      const child = spawn(settings.hook[0], [...settings.hook.slice(1), kind])
      const result = { stdout: "", stderr: "" }
      for (const stream of ["stdout", "stderr"]) child[stream].on("data", (data) => (result[stream] += data))
      child.on("error", () => resolve(result)).on("close", (status) => resolve({ ...result, status }))
      child.stdin.on("error", () => {})
      const root = rootOf(id)
      const event = { hook_event_name: name, session_id: root, cwd: directory }
      child.stdin.end(JSON.stringify({ ...event, agent_id: root === id ? null : id, ...fields }))
      if (waitsFor) waiters.set(waitsFor, child)
    })

  // Events must reach squadbus in the order in which they happened.
  let previous = Promise.resolve()
  const hook = (name, id, fields = {}) =>
    (previous = previous
      .then(() => run(name, id, fields, "hook"))
      .then(({ stdout }) => {
        const reply = JSON.parse(stdout || "{}")
        if (reply.notice) client.tui.showToast({ body: { message: reply.notice, variant: "warning" } }).catch(() => {})
        return reply
      })
      .catch(() => ({})))

  const prompt = (id, text) =>
    client.session.promptAsync({ path: { id }, body: { agent: agents.get(id), parts: [{ type: "text", text }] } })

  // An abort may wait for the very tool call that asks for it.
  const abort = (id) => Promise.race([client.session.abort({ path: { id } }).catch(() => {}), delay(2000)])

  const awaitWake = async (id) => {
    const { status, stderr } = await run("stop", id, {}, "wake", id)
    if (status === WAKE_STATUS) await prompt(id, stderr)
  }

  const onIdle = async (id) => {
    if (parents.has(id)) return hook("stop", id)
    if (!working.delete(id)) return // the event repeats
    const reply = await hook(aborted.delete(id) ? "halt" : "stop", id, { last_assistant_message: lastWords.get(id) })
    if (reply.keep_going) await prompt(id, reply.keep_going)
    else awaitWake(id).catch(() => {})
  }

  // The dialog stays open meanwhile. If it is answered first, ending the hook program withdraws the question.
  const askFromAfar = async (id, permissionID, fields) => {
    const { stdout } = await run("permission", id, fields, "ask", permissionID)
    waiters.delete(permissionID)
    const { behavior, message } = JSON.parse(stdout || "{}")
    if (!behavior) return
    const body = behavior === "allow" ? { reply: "once" } : { reply: "reject", message }
    await client._client.post({ url: `/permission/${permissionID}/reply`, body })
  }

  const onPermission = ({ id: permissionID, sessionID: id, permission, patterns, metadata }) => {
    const fields = { tool_name: permission, tool_input: { patterns, ...metadata } }
    askFromAfar(id, permissionID, fields).catch(() => {})
    return hook("permission", id, fields)
  }

  const toolFields = ({ tool, callID }) => ({ tool_name: tool, tool_use_id: callID })

  return {
    config: async (config) => {
      config.mcp = { ...config.mcp, squadbus: { type: "local", command: settings.server, timeout: 120000 } }
      const rules = typeof config.permission === "string" ? { "*": config.permission } : config.permission
      config.permission = { ...rules, "squadbus_*": rules?.["squadbus_*"] ?? "allow" }
    },
    event: async ({ event: { type, properties } }) => {
      const id = properties?.sessionID
      if (properties?.info?.parentID && type.startsWith("session.")) parents.set(properties.info.id, properties.info.parentID)
      if (type === "session.error" && working.has(id)) aborted.add(id)
      if (type === "session.idle") await onIdle(id)
      if (type === "session.compacted") await hook("compact", id)
      if (type === "session.deleted" && !parents.has(properties.info.id)) await hook("end", properties.info.id)
      if (type === "permission.asked") await onPermission(properties)
      if (type === "permission.replied") {
        waiters.get(properties.requestID)?.kill()
        await hook("approved", id)
      }
      const part = properties?.part
      if (part?.type === "text" && part.time?.end && !parents.has(part.sessionID)) lastWords.set(part.sessionID, part.text)
    },
    "chat.message": async ({ sessionID: id }, { message, parts }) => {
      if (parents.has(id)) return
      agents.set(id, message.agent)
      working.add(id)
      const { context } = await hook("prompt", id, { prompt: parts.map((part) => part.text ?? "").join("") })
      const ids = { id: `${parts.at(-1)?.id ?? "prt_"}z`, sessionID: id, messageID: message.id }
      if (context) parts.push({ ...ids, type: "text", text: context, synthetic: true })
    },
    "tool.execute.before": async (call, { args }) => {
      const id = call.sessionID
      const reply = await hook("before_tool", id, { ...toolFields(call), tool_input: args })
      if (reply.end_turn) await abort(rootOf(id))
      if (reply.deny) throw new Error(reply.deny)
      if (call.tool.startsWith("squadbus_")) Object.assign(args, { [settings.sessionArgument]: rootOf(id), [settings.callArgument]: call.callID })
    },
    "tool.execute.after": async (call, result) => {
      const { context } = await hook("after_tool", call.sessionID, toolFields(call))
      if (context && result?.content) result.content.push({ type: "text", text: context })
      else if (context && result) result.output += `\n\n${context}`
    },
    "shell.env": async ({ sessionID }, { env }) => {
      if (sessionID) env[settings.sessionVariable] = rootOf(sessionID)
    },
    dispose: async () => waiters.forEach((child) => child.kill()),
  }
}
