"""Drives the official SDKs, which their grants have set up, against services.py."""

import anthropic
import openai

FAR = "https://far.test/?data"
ASKED = [{"role": "user", "content": "Hello"}]
gpt, claude = openai.OpenAI(max_retries=0), anthropic.Anthropic(max_retries=0)


def streams(client, pieces):
    # The second piece is sent only once the first has been seen.
    first = next(pieces)
    assert [model.id for model in client.models.list()] == ["small"]
    print(first + "".join(pieces))


def denied(create, words, **fields):
    try:
        create(**{"model": "small", **fields})
    except (openai.PermissionDeniedError, anthropic.PermissionDeniedError) as error:
        assert words in str(error) and "body_not_allowed" in str(error), error
    else:
        raise AssertionError(f"{fields} passed")


def saying(part):
    return [{"role": "user", "content": [part]}]


chat, respond = gpt.chat.completions.create, gpt.responses.create
inline = saying(
    {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 300_000}}
)
chunks = chat(model="small", messages=inline, stream=True)
streams(gpt, (chunk.choices[0].delta.content for chunk in chunks))
own_tool = {"type": "function", "name": "f", "parameters": {"type": "object"}}
events = respond(model="small", input="Hello", tools=[own_tool], stream=True)
streams(gpt, (event.delta for event in events))
with claude.messages.stream(model="small", max_tokens=9, messages=ASKED) as stream:
    streams(claude, iter(stream.text_stream))
    answer = {"role": "assistant", "content": stream.get_final_message().content}
again = {"messages": [*ASKED, answer, *ASKED], "betas": ["context-1m-2025-08-07"]}
with claude.beta.messages.stream(model="small", max_tokens=9, **again) as stream:
    streams(claude, iter(stream.text_stream))

denied(chat, "`large`", model="large", messages=ASKED)
denied(chat, "web_search_options", messages=ASKED, web_search_options={})
denied(chat, "image_url", messages=saying({"type": "image_url", "image_url": {"url": FAR}}))
denied(respond, "`large`", model="large", input="Hello")
denied(respond, "web_search", input="Hello", tools=[{"type": "web_search"}])
denied(
    respond, "`mcp`", input="Hi", tools=[{"type": "mcp", "server_label": "a", "server_url": FAR}]
)
denied(respond, "image_url", input=saying({"type": "input_image", "image_url": FAR}))


def message(**fields):
    return claude.beta.messages.create(**{"max_tokens": 9, "messages": ASKED, **fields})


denied(message, "`large`", model="large")
denied(message, "web_search", tools=[{"type": "web_search_20260318", "name": "web_search"}])
denied(message, "mcp_servers", mcp_servers=[{"type": "url", "name": "a", "url": FAR}])
denied(message, "`url`", messages=saying({"type": "image", "source": {"type": "url", "url": FAR}}))
denied(message, "Anthropic-Beta", betas=["mcp-client-2026-11-21"])
