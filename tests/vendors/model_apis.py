"""The steps of a script, and how each vendor's model API spells requests and replies."""

import json
import uuid
from dataclasses import dataclass, field

SERVER = "squadbus"
PATH_FIELDS = ("path", "file_path", "filePath")
READING_TOOLS = ("read", "read_file", "read_files", "view")
WRITING_TOOLS = ("write", "write_file", "create", "editor", "apply_patch")
SHELL_TOOLS = ("bash", "shell", "run_shell_command", "run_commands")


@dataclass
class Say:
    """End the turn with this text."""

    text: str = "ok"


@dataclass
class Shell:
    """Run a command with the vendor's own shell tool."""

    command: str


@dataclass
class Read:
    """Read a file, given by its full path, with the vendor's own reading tool."""

    path: str


@dataclass
class Write:
    """Create a file, given by its full path, with the vendor's own editing tool."""

    path: str
    text: str

    @property
    def patch(self):
        lines = "".join(f"+{line}\n" for line in self.text.splitlines())
        return f"*** Begin Patch\n*** Add File: {self.path}\n{lines}*** End Patch\n"


@dataclass
class Tool:
    """Call any tool by the exact name that the vendor offers."""

    name: str
    arguments: dict = field(default_factory=dict)
    namespace: str | None = None  # Codex groups some of its tools.


class Call(Tool):
    """Call one of the squadbus MCP tools."""

    def __init__(self, name, /, **arguments):
        super().__init__(name, arguments)


@dataclass
class Fail:
    """Answer with an API error."""

    status: int = 429
    kind: str = "rate_limit_error"
    message: str = "You have run out of quota"


@dataclass
class Request:
    body: dict
    tools: list[str]
    messages: list[tuple[str, str]]  # Role and text; every API's tool results have the role "tool".

    def roles_of(self, text):
        return {role for role, content in self.messages if text in content}

    @property
    def results(self):
        return [content for role, content in self.messages if role == "tool"]


def _text(value):
    """Every string inside a JSON value, but for the tags that say what kind of part it is."""
    if isinstance(value, dict):
        value = [inner for key, inner in value.items() if key not in ("type", "cache_control")]
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    return value if isinstance(value, str) else ""


def _event(data, kind=None):
    if kind:
        return f"event: {kind}\ndata: {json.dumps({'type': kind} | data)}\n\n"
    return f"data: {json.dumps(data)}\n\n"


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _as_tool(step, mcp_prefix, shell, command_key="command", writer=None, reader=None):
    if isinstance(step, Read):
        return (reader, {"file_path": step.path}) if reader else (shell, {command_key: f"cat {step.path}"})
    if isinstance(step, Write) and writer:
        return writer, {"file_path": step.path, "content": step.text}
    if isinstance(step, Write):
        step = Shell(f"apply_patch <<'END'\n{step.patch}END\n")
    if isinstance(step, Shell):
        return shell, {command_key: step.command}
    return (mcp_prefix if isinstance(step, Call) else "") + step.name, step.arguments


def _as_offered(step, request):
    """Many vendors speak chat completions, and each has its own names for the shell and for an MCP server's tools."""
    if isinstance(step, Call):
        offered = (name for name in request.tools if SERVER in name and name.endswith(step.name))
        return min(offered, key=len, default=f"{SERVER}_{step.name}"), step.arguments
    if isinstance(step, Tool):
        return step.name, step.arguments
    if isinstance(step, Shell):
        names, values = SHELL_TOOLS, {"command": step.command, "commands": [step.command]}
    elif isinstance(step, Read):
        names, values = READING_TOOLS, dict.fromkeys(PATH_FIELDS, step.path) | {"files": [{"path": step.path}]}
    else:
        names, values = WRITING_TOOLS, dict.fromkeys(PATH_FIELDS, step.path)
        values |= dict.fromkeys(("content", "file_text", "new_text"), step.text) | {"input": step.patch}
    function = next(tool["function"] for tool in request.body["tools"] if tool["function"]["name"].lower() in names)
    fields = function["parameters"]["properties"]
    fillers = {"boolean": False, "number": 60, "integer": 60}
    arguments = {
        name: fields[name].get("enum", [fillers.get(str(fields[name].get("type")), "As the script says")])[0]
        for name in function["parameters"].get("required", ())
    }
    return function["name"], arguments | {name: value for name, value in values.items() if name in fields}


class AnthropicMessages:
    def read(self, body):
        messages = [("system", _text(body.get("system")))]
        for message in body["messages"]:
            parts = message["content"]
            for part in [{"text": parts}] if isinstance(parts, str) else parts:
                is_result = part.get("type") == "tool_result"
                messages.append(("tool", _text(part["content"])) if is_result else (message["role"], _text(part)))
        return Request(body, [tool["name"] for tool in body.get("tools", [])], messages)

    def write(self, step, request, tokens_in, tokens_out):
        if isinstance(step, Say):
            block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": step.text}, "end_turn"
        else:
            name, arguments = _as_tool(step, f"mcp__{SERVER}__", "Bash", writer="Write", reader="Read")
            block = {"type": "tool_use", "id": _new_id("toolu"), "name": name, "input": {}}
            delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}, "tool_use"
        message = {"id": _new_id("msg"), "type": "message", "role": "assistant", "model": request.body["model"]}
        message |= {"content": [], "usage": {"input_tokens": tokens_in, "output_tokens": 0}}
        yield _event({"message": message}, "message_start")
        yield _event({"index": 0, "content_block": block}, "content_block_start")
        yield _event({"index": 0, "delta": delta}, "content_block_delta")
        yield _event({"index": 0}, "content_block_stop")
        yield _event({"delta": {"stop_reason": stop}, "usage": {"output_tokens": tokens_out}}, "message_delta")
        yield _event({}, "message_stop")


class OpenAIResponses:
    def read(self, body):
        messages = [("system", _text(body.get("instructions")))]
        for item in body["input"]:
            if "output" in item:
                messages.append(("tool", _text(item["output"])))
            else:
                messages.append((item.get("role", "assistant"), _text(item.get("content") or item.get("arguments"))))
        is_side_request = "format" in (body.get("text") or {})
        tools = [] if is_side_request else [tool.get("name", tool["type"]) for tool in body.get("tools", [])]
        return Request(body, tools, messages)

    def write(self, step, request, tokens_in, tokens_out):
        if isinstance(step, Say):
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step.text}]}
        else:
            name, arguments = _as_tool(step, "", "exec_command", "cmd")
            item = {"type": "function_call", "name": name, "call_id": _new_id("call")}
            item["arguments"] = json.dumps(arguments)
            if isinstance(step, Call):
                item["namespace"] = f"mcp__{SERVER}"
            elif isinstance(step, Tool) and step.namespace:
                item["namespace"] = step.namespace
        response = {"id": _new_id("resp")}
        usage = {"input_tokens": tokens_in, "output_tokens": tokens_out, "total_tokens": tokens_in + tokens_out}
        yield _event({"response": response}, "response.created")
        yield _event({"item": item | {"id": _new_id("item")}}, "response.output_item.done")
        yield _event({"response": response | {"usage": usage}}, "response.completed")


class GeminiGenerateContent:
    def read(self, body):
        messages = [("system", _text(body.get("systemInstruction")))]
        for content in body["contents"]:
            for part in content["parts"]:
                result = part.get("functionResponse")
                messages.append(("tool", _text(result["response"])) if result else (content["role"], _text(part)))
        tools = [tool["name"] for group in body.get("tools", []) for tool in group.get("functionDeclarations", [])]
        return Request(body, tools, messages)

    def write(self, step, request, tokens_in, tokens_out):
        if isinstance(step, Say):
            part = {"text": step.text}
        else:
            name, arguments = _as_tool(
                step, f"mcp_{SERVER}_", "run_shell_command", writer="write_file", reader="read_file"
            )
            part = {"functionCall": {"name": name, "args": arguments}}
        usage = {"promptTokenCount": tokens_in, "candidatesTokenCount": tokens_out}
        usage["totalTokenCount"] = tokens_in + tokens_out
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        yield _event({"candidates": [candidate], "usageMetadata": usage})


class OpenAIChatCompletions:
    def read(self, body):
        messages = [(message["role"], _text(message.get("content"))) for message in body["messages"]]
        return Request(body, [tool["function"]["name"] for tool in body.get("tools", [])], messages)

    def write(self, step, request, tokens_in, tokens_out):
        if isinstance(step, Say):
            delta, finish = {"content": step.text}, "stop"
        else:
            name, arguments = _as_offered(step, request)
            function = {"name": name, "arguments": json.dumps(arguments)}
            delta = {"tool_calls": [{"index": 0, "id": _new_id("call"), "type": "function", "function": function}]}
            finish = "tool_calls"
        chunk = {"id": _new_id("chat"), "object": "chat.completion.chunk", "created": 0, "model": request.body["model"]}
        usage = {"prompt_tokens": tokens_in, "completion_tokens": tokens_out, "total_tokens": tokens_in + tokens_out}
        yield _event(chunk | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta}]})
        yield _event(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage})
        yield "data: [DONE]\n\n"

    def write_whole(self, step, request):
        """For a client that does not stream."""
        chunk = json.loads(next(self.write(step, request, 0, 0)).removeprefix("data: "))
        choice = {"index": 0, "message": chunk["choices"][0]["delta"], "finish_reason": "stop"}
        return chunk | {"object": "chat.completion", "choices": [choice]}


APIS = {
    "/v1/messages": AnthropicMessages(),
    "/v1/responses": OpenAIResponses(),
    ":streamGenerateContent": GeminiGenerateContent(),
    "/v1/chat/completions": OpenAIChatCompletions(),
}


def api_for(path):
    return next((api for ending, api in APIS.items() if path.partition("?")[0].endswith(ending)), None)
