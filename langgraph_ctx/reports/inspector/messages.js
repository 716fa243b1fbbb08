// Messages as rows that unfold. A body is built when it is opened, and a long one a part at a time.

const CHARACTERS_AT_ONCE = 30000;
const ROWS_AT_ONCE = 400;
const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;
const texts = new Map();

const blocksOf = ({ content }) => (Array.isArray(content) ? content : [content]).filter(Boolean);
const isText = (block) => typeof block === "string" || (block.type === "text" && typeof block.text === "string");
const blockText = (block) => (isText(block) ? block.text ?? block : JSON.stringify(block, null, 2));
// Unescaped, so that a script in an argument can be read and searched. The download has it as it was sent.
const unescaped = (json) => String(json).replace(/\\([nt"\\])/g, (_, c) => ({ n: "\n", t: "\t" })[c] ?? c);
const callText = ({ function: made }) => `${made.name}(${unescaped(made.arguments)})`;
const queryPattern = (flags) => new RegExp(state.query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags);

/** All that can be read in a message, for previews and search. */
function textOf(place) {
  if (!texts.has(place)) {
    const message = data.messages[place];
    const blocks = blocksOf(message).map((block) => (imageOf(block) ? "[image]" : blockText(block)));
    texts.set(place, [...blocks, ...(message.tool_calls ?? []).map(callText)].join("\n"));
  }
  return texts.get(place);
}

/** Only an image that the message itself carries: a URL is shown as text, and never fetched. */
function imageOf(block) {
  const encoded = block.base64 ?? block.source?.data;
  const url = encoded ? `data:${block.mime_type ?? block.source?.media_type};base64,${encoded}` : block.image_url?.url;
  return typeof url === "string" && INLINE_IMAGE.test(url) ? url : null;
}

function decorated(text, pattern, wrap, rest) {
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(pattern)) {
    nodes.push(rest(text.slice(at, match.index)), wrap(match[0]));
    at = match.index + match[0].length;
  }
  return [...nodes, rest(text.slice(at))];
}

const escapes = (text) => decorated(text, UNSEEN, (c) => h("span.escape", c), (plain) => plain);
const marked = (text) => (state.query ? decorated(text, queryPattern("gi"), (m) => h("mark", m), escapes) : escapes(text));

function linked(text) {
  const handles = (state.thread.links ??= new Map(state.thread.handles));
  const link = (name) => (handles.has(name) ? button(name, () => showOriginal(name, handles.get(name))) : name);
  return decorated(text, /\bm\d+\b/g, link, marked);
}

function longText(text, decorate = marked, start = 0, size = CHARACTERS_AT_ONCE) {
  let end = start + size;
  if (/[\ud800-\udbff]/.test(text[end - 1] ?? "")) end += 1; // not between the halves of a character
  const more = (element) => element.replaceWith(longText(text, decorate, end, size * 4));
  return h(
    "div",
    h("pre", decorate(text.slice(start, end))),
    end < text.length && button(`Show more (${counted(text.length - end, "character")} left)`, more),
  );
}

function manyRows(items, row) {
  const more = (element) => element.replaceWith(h("div", manyRows(items.slice(ROWS_AT_ONCE), row)));
  const left = items.length - ROWS_AT_ONCE;
  return [items.slice(0, ROWS_AT_ONCE).map((item) => row(item)), left > 0 && button(`Show more (${number(left)} left)`, more)];
}

function messageBody(place, decorate) {
  const { role, content, tool_calls: made = [], missing, ...fields } = data.messages[place];
  const image = (url) => Object.assign(h("img"), { src: url, alt: "An image in the message" });
  const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return h(
    "div.text",
    blocksOf({ content }).map((block) => (imageOf(block) ? image(imageOf(block)) : longText(blockText(block), decorate))),
    made.map((call) => longText(callText(call))),
    Object.entries(fields).map(([name, value]) => h("pre.soft", `${name}: ${shown(value)}`)),
  );
}

function showOriginal(name, original, sent) {
  const side = (title, place) => h(
    "div",
    h("h3", title, " ", h("span.soft", counted(textOf(place).length, "character"))),
    messageBody(place),
  );
  const title = `${name || "Message"} · ${data.messages[original].role}`;
  openDialog(title, h("div.columns", sent != null && side("As sent", sent), side("Original", original)));
}

function preview(text) {
  const at = state.query ? text.search(queryPattern("i")) : -1;
  const start = Math.max(at - 30, 0);
  return marked((start ? "…" : "") + text.slice(start, start + 240).replace(/\s+/g, " "));
}

function row({ layer, role, handle, text, tags, tokens, body }) {
  const size = h("span.size", tokens ? number(tokens) : "");
  const cells = [h("span.role.clip", role), h("span.handle.clip", handle), h("span.preview.clip", preview(text))];
  const element = h("details", h("summary", cells, tags, size));
  element.style.borderColor = colour(layer);
  element.addEventListener("toggle", () => element.append(h("div.body", body())), { once: true });
  return element;
}

function partRow(part, tag) {
  const ours = !part.handle && part.kind !== "system";
  const compare = () => showOriginal(part.handle, part.original, part.message);
  const element = row({
    layer: layerOf(part),
    role: data.messages[part.message].role,
    handle: part.handle || (ours ? part.kind : ""),
    text: textOf(part.message),
    tokens: part.tokens,
    tags: [
      part.kind === "task" && h("span.tag.soft", "task"),
      part.original != null && [h("span.tag.warn", part.why.split(/[ :]/)[0]), button("original", compare)],
      tag,
    ],
    body: () => [h("p.soft", part.why), messageBody(part.message, ours ? linked : marked)],
  });
  element.firstChild.title = spelled(part.why);
  return element;
}

/** A document or a memory is not in the thread's archive. What the model saw of it is in the newest recall block. */
function namedRow({ action, handle, tokens }, call) {
  const block = action === "recalled" && partsOf(call).findLast((part) => part.kind === "retrieved");
  if (!block) return h("p", handle || "", tokens > 0 && h("span.soft", ` ${counted(tokens, "token")}`));
  const source = handle.slice(handle.indexOf(":") + 1);
  const entries = textOf(block.message).split(/\n(?! )/).filter((entry) => entry.split("\n")[0].includes(source));
  const body = () => (entries.length ? h("div.text", longText(entries.join("\n"))) : messageBody(block.message));
  return row({ layer: "retrieved", role: handle.split(":")[0], text: source, tokens, body });
}

function eventRow(event, call) {
  if (event.key == null) return namedRow(event, call);
  const sent = partsOf(call).find((part) => part.original === event.key)?.message;
  return row({
    layer: event.action === "recalled" ? "retrieved" : "history",
    role: data.messages[event.key].role,
    handle: event.handle,
    text: textOf(event.key),
    tokens: event.tokens,
    tags: button("original", () => showOriginal(event.handle, event.key, sent)),
    body: () => messageBody(event.key),
  });
}
