// Whatever comes from the model or the user goes into the page as a text node, never as markup.

const $ = (id) => document.getElementById(id);
let messages = [];
let key = ""; // Kept only as long as the page is open.
let answering = null; // The AbortController of the answer in progress.

function add(parent, className, text = "") {
  const element = parent.appendChild(document.createElement("div"));
  element.className = className;
  element.textContent = text;
  return element;
}

function showError(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}

function askForKey(isNeeded) {
  $("unlock").hidden = !isNeeded;
  $("compose").hidden = isNeeded;
  $(isNeeded ? "key" : "prompt").focus();
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${key}` };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) {
    askForKey(true);
    throw new Error(key ? "That is not the server's key." : "");
  }
  throw new Error((await response.json()).error.message);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The server hung up before the answer ended.");
}

async function answer(conversation, view, signal) {
  const [reasoning, text, speed] = ["reasoning", "text", "speed"].map((name) => add(view, name));
  const body = JSON.stringify({
    model: $("model").value,
    messages: conversation,
    stream: true,
    stream_options: { include_usage: true, continuous_usage_stats: true },
  });
  const start = performance.now();
  let first, ending = "";
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  for await (const { choices: [choice], usage } of chunks(response)) {
    const log = $("log");
    const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    if (choice?.delta.reasoning_content) reasoning.append(choice.delta.reasoning_content);
    if (choice?.delta.content) text.append(choice.delta.content);
    if (choice?.finish_reason === "length") ending = " · the context is full";

    // The rate is of the tokens after the first chunk, so it leaves out reading the prompt.
    const now = performance.now();
    const count = usage.completion_tokens;
    first ??= { time: now, count };
    const rate = (1000 * (count - first.count)) / (now - first.time);
    const figures = [`${count} tokens`, `first in ${((first.time - start) / 1000).toFixed(2)} s`];
    if (rate > 0 && Number.isFinite(rate)) figures.unshift(`${rate.toFixed(1)} tokens a second`);
    speed.textContent = figures.join(" · ") + ending;
    if (follows) log.scrollTop = log.scrollHeight;
  }
}

async function send(event) {
  event.preventDefault();
  const content = $("prompt").value;
  if (answering || !content.trim()) return;
  const history = messages;
  const question = { role: "user", content };
  const views = [add($("log"), "user text", content), add($("log"), "assistant")];
  $("log").scrollTop = $("log").scrollHeight;
  $("prompt").value = "";
  showError("");
  answering = new AbortController();
  [$("send").hidden, $("stop").hidden] = [true, false];
  try {
    await answer([...history, question], views[1], answering.signal);
  } catch (error) {
    if (error.name !== "AbortError") showError(error.message);
  }
  const [reasoning, text] = [...views[1].children].map((child) => child.textContent);
  if (reasoning || text) {
    history.push(question, { role: "assistant", content: text, reasoning_content: reasoning });
  } else {
    // Nothing came, so the question goes back to be sent again.
    views.forEach((view) => view.remove());
    $("prompt").value ||= content;
  }
  answering = null;
  [$("send").hidden, $("stop").hidden] = [false, true];
}

async function connect() {
  try {
    const { data } = await (await call("v1/models")).json();
    $("model").replaceChildren(...data.map(({ id }) => new Option(id, id)));
    showError("");
    askForKey(false);
  } catch (error) {
    showError(error.message);
  }
  $("model").hidden = !$("model").length;
}

$("compose").addEventListener("submit", send);
$("prompt").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) send(event);
});
$("stop").addEventListener("click", () => answering?.abort());
$("clear").addEventListener("click", () => {
  answering?.abort();
  messages = [];
  $("log").replaceChildren();
  showError("");
});
$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  connect();
});
connect();
