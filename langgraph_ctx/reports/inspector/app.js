// Choosing a thread, a call and a view. The address keeps the choice, so a link to the page can point at a call.

const VIEWS = new Map([
  ["request", ["Request", requestView]],
  ["changes", ["Changes", changesView]],
  ["decisions", ["Decisions", decisionsView]],
  ["tokens", ["Tokens and cost", tokensView]],
]);
const FILTERS = {
  all: () => true,
  "cache breaks": (call) => call.cache_break || call.boundary,
  decisions: (call) => call.events.length,
  failed: (call) => call.error,
  found: (call) => state.found?.has(call),
};
const SEARCH_DELAY = 120;
let listed = new Map();

function showFigures() {
  const { totals, calls } = state.thread, { estimated, reported } = totals;
  const both = (show) => (reported ? `estimated · ${show(reported)} reported` : "estimated");
  const hits = (usage) => percent(usage.cache_read / (usage.input || 1));
  const largest = calls.find((call) => call.tokens === totals.largest_request);
  fill(
    byId("figures"),
    figure(number(totals.calls), totals.calls === 1 ? "call" : "calls"),
    figure(number(largest.tokens), `tokens at most, of ${number(largest.max_tokens)}`),
    figure(number(totals.boundaries), totals.boundaries === 1 ? "boundary" : "boundaries"),
    figure(hits(estimated), `cache hits ${both(hits)}`),
    estimated.cost != null && figure(dollars(estimated.cost), both((usage) => dollars(usage.cost))),
    totals.over_budget > 0 && figure(h("span.bad", totals.over_budget), "over budget"),
    totals.errors > 0 && figure(h("span.bad", totals.errors), "failed"),
  );
}

/** What prompted a call: the tool that answered, or the user's words. */
function occasion(call) {
  const sent = partsOf(call), part = sent.findLast((one) => one.handle) ?? sent.at(-1);
  if (!part) return "";
  const { role, name, tool_call_id: id } = data.messages[part.message];
  if (role !== "tool") return `“${textOf(part.original ?? part.message).slice(0, 60)}”`;
  const asking = sent.findLast((one) => data.messages[one.message].tool_calls);
  return name ?? data.messages[asking?.message]?.tool_calls.find((made) => made.id === id)?.function.name ?? role;
}

function remark(call) {
  if (call.error) return h("span.tag.bad", "failed");
  if (call.boundary) return h("span.tag.warn", "boundary");
  if (call.cache_break) return h("span.tag.bad", "break");
  return call.events.length > 0 && h("span.tag.soft", call.events[0].action);
}

function showList() {
  const { calls } = state.thread, several = calls.some((call) => call.node !== calls[0].node);
  const offered = Object.keys(FILTERS).filter((name) => calls.some(FILTERS[name]));
  if (!offered.includes(state.filter)) state.filter = "all";
  fill(byId("filters"), offered.map((name) => {
    const element = button(name, () => {
      state.filter = name;
      showList();
      choose(listed.has(state.call) ? state.call : listed.keys().next().value);
    }, "button");
    element.ariaPressed = name === state.filter;
    return element;
  }));
  listed = new Map(calls.filter(FILTERS[state.filter]).map((call) => {
    const about = h("span.clip", several && h("span.soft", `${call.node} `), occasion(call));
    const element = h("div.call", h("span.soft", call.call), about, remark(call), h("span.soft", number(call.tokens)));
    element.role = "option";
    element.addEventListener("click", () => choose(call));
    return [call, element];
  }));
  fill(byId("calls"), [...listed.values()]);
}

function showHeading(call) {
  const when = new Date(call.time * 1000).toLocaleString();
  const about = data.note || [`node ${call.node}`, call.model, call.prompt && `prompt ${call.prompt}`, when].filter(Boolean).join(" · ");
  const shares = layers(call).map(([layer, tokens]) => {
    const element = Object.assign(h("div"), { title: `${layer}: ${number(tokens)}` });
    Object.assign(element.style, { background: colour(layer), width: `${(100 * tokens) / call.max_tokens}%` });
    return element;
  });
  const size = h("span", h("b", number(call.tokens)), ` of ${counted(call.max_tokens, "token")}`);
  fill(
    byId("heading"),
    h("div.line", h("h2", `Call ${call.call}`), h("span.soft.clip", about), size),
    h("div.bar", shares),
    call.error && h("p.bad", `Failed: ${call.error}`),
    call.boundary ? h("p.warn", `Boundary: ${call.boundary}`) : call.cache_break && h("p.bad", `Cache break: ${call.cache_break}`),
  );
}

function choose(call, view = state.view) {
  if (!call) return;
  Object.assign(state, { call, view });
  byId("calls").querySelector("[aria-selected]")?.removeAttribute("aria-selected");
  listed.get(call)?.setAttribute("aria-selected", "true");
  showHeading(call);
  fill(byId("tabs"), [...VIEWS].map(([name, [label]]) => {
    const count = name === "decisions" && call.events.length > 0 && [" ", h("span.tag", call.events.length)];
    const element = button([label, count], () => choose(call, name), "button");
    return Object.assign(element, { role: "tab", ariaSelected: name === view });
  }));
  fill(byId("view"), VIEWS.get(view)[1](call));
  drawChart();
  const list = byId("calls"), top = (listed.get(call)?.offsetTop ?? NaN) - list.offsetTop;
  if (top < list.scrollTop || top > list.scrollTop + list.clientHeight - 26) list.scrollTop = top - list.clientHeight / 2;
  // Open at what matters: a match, or else what this call added, which is at the end unless the prefix broke.
  const panel = byId("view"), match = panel.querySelector("mark");
  const atEnd = view === "request" && call.changes && !call.cache_break;
  panel.scrollTop = match ? match.offsetTop - panel.offsetTop - 60 : atEnd ? panel.scrollHeight : 0;
  const address = new URLSearchParams({ thread: data.threads.indexOf(state.thread) + 1, call: call.call, view });
  history.replaceState(null, "", `#${address}`);
}

function search() {
  state.query = byId("find").value;
  const pattern = queryPattern("i"), known = new Map();
  const has = ({ message }) => known.get(message) ?? known.set(message, pattern.test(textOf(message))).get(message);
  state.found = state.query ? new Set(state.thread.calls.filter((call) => partsOf(call).some(has))) : null;
  showLegend();
  showList();
}

function chooseThread(index, number, view) {
  state.thread = data.threads[index] ?? data.threads[0];
  byId("thread").selectedIndex = data.threads.indexOf(state.thread);
  showFigures();
  search();
  choose(state.thread.calls[number - 1] ?? state.thread.calls.at(-1), view);
}

function followAddress() {
  const address = new URLSearchParams(location.hash.slice(1)), view = address.get("view");
  chooseThread(address.get("thread") - 1, address.get("call") ?? data.open, VIEWS.has(view) ? view : "request");
}

const after = (calls) => calls.find((call) => call.call > state.call.call);
const before = (calls) => calls.findLast((call) => call.call < state.call.call);

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || byId("dialog").open || event.target.matches("input, select")) return;
  const calls = [...listed.keys()], boundaries = state.thread.calls.filter((call) => call.boundary);
  const vertical = event.target === byId("calls");
  const actions = {
    ArrowRight: () => choose(after(calls)),
    ArrowLeft: () => choose(before(calls)),
    ...(vertical && { ArrowDown: () => choose(after(calls)), ArrowUp: () => choose(before(calls)) }),
    Home: () => choose(calls[0]),
    End: () => choose(calls.at(-1)),
    b: () => choose(after(boundaries) ?? boundaries[0]),
    B: () => choose(before(boundaries) ?? boundaries.at(-1)),
    "/": () => byId("find").select(),
    ...Object.fromEntries([...VIEWS.keys()].map((view, at) => [at + 1, () => choose(state.call, view)])),
  };
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
}

function start() {
  let pending;
  document.title = `${spelled(data.title)} · langgraph-ctx`;
  fill(byId("title"), data.title, data.threads.length === 1 && !data.note && ` · thread ${data.threads[0].thread}`);
  fill(byId("thread"), data.threads.map((one) => h("option", `${one.thread.slice(0, 80)} (${counted(one.calls.length, "call")})`)));
  byId("thread").hidden = data.threads.length === 1;
  byId("thread").addEventListener("change", (event) => chooseThread(event.target.selectedIndex));
  byId("totals").addEventListener("click", showTotals);
  byId("find").addEventListener("input", () => {
    clearTimeout(pending);
    pending = setTimeout(() => {
      search();
      choose(state.call);
    }, SEARCH_DELAY);
  });
  byId("find").addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    search();
    const found = [...(state.found ?? [])];
    choose((event.shiftKey ? before(found) : after(found)) ?? found[0] ?? state.call, "request");
  });
  byId("chart").addEventListener("click", (event) => choose(callAt(event)));
  byId("chart").addEventListener("mousemove", showTip);
  byId("chart").addEventListener("mouseleave", () => (byId("tip").hidden = true));
  byId("dialog").addEventListener("click", (event) => event.target === byId("dialog") && byId("dialog").close());
  document.addEventListener("keydown", onKey);
  addEventListener("hashchange", followAddress);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawChart);
  followAddress();
  new ResizeObserver(drawChart).observe(byId("chart"));
}

start();
