// Could the model see this text in this call, and if not, why? The reasons come with the data; this finds those that apply.

const EXCERPT = 400; // characters on each side of a match
const PLACES_NAMED = 4;
const BLOCKS = {
  system: "the system prompt", digest: "the digest", retrieved: "recalled text", rules: "the rules",
  profile: "the profile", notes: "the notes", added: "a message that the node added",
};
let matches = new Map(); // of the present search, by message or schema

function remembered(key, text) {
  if (!matches.has(key)) matches.set(key, matchIn(text()) >= 0);
  return matches.get(key);
}

const hasMatch = (place) => place != null && remembered(place, () => textOf(place));
const partsWithMatch = (call) => partsOf(call).filter((part) => hasMatch(part.message));
const schemasWithMatch = (call, thread) => schemasOf(call, thread).filter((schema) => remembered(schema, () => schemaText(schema)));
const wasSent = (call, thread) => partsWithMatch(call).length > 0 || schemasWithMatch(call, thread).length > 0;
/** Also what the call's records point at without sending it. */
const wasKnown = (call, thread) => wasSent(call, thread) || hasMatch(call.reply)
  || partsOf(call).some((part) => hasMatch(part.original)) || call.events.some((event) => hasMatch(event.key));
const placeName = (part) => part.handle || (Object.hasOwn(BLOCKS, part.kind) ? BLOCKS[part.kind] : part.kind);
const schemaName = (schema) => `the schema of ${toolName(schema)}`;
const callLink = (call) => button(`call ${call.call}`, () => choose(call));

function requestsWithMatch() {
  matches = new Map();
  return new Set(state.thread.calls.filter((call) => wasSent(call)));
}

function foundCount() {
  const { calls } = state.thread, requests = counted(calls.length, "request");
  if (state.found.size) return `In ${number(state.found.size)} of ${requests}`;
  return calls.some((call) => wasKnown(call)) ? `In the archive, but in none of ${requests}` : "Nowhere in this thread";
}

function named(names) {
  const distinct = [...new Set(names)], more = distinct.length - PLACES_NAMED;
  return new Intl.ListFormat("en-GB").format(more > 0 ? [...distinct.slice(0, PLACES_NAMED), `${number(more)} more`] : distinct);
}

/** The call and those that it follows, newest first. */
function lineage(call) {
  const calls = [];
  for (let one = call; one; one = previous(one)) calls.push(one);
  return calls;
}

// Each finding is { said, source }: a sentence, and the message or the schema to open at the match.

const sourceOf = (part) => ({ name: placeName(part), original: hasMatch(part.original) ? part.original : part.message, part });

function here(call) {
  const sent = partsWithMatch(call), names = [...sent.map(placeName), ...schemasWithMatch(call).map(schemaName)];
  return { said: [h("b.good", "The model could see this"), `, in ${named(names)}.`] };
}

function lastSeen(line) {
  const at = line.findIndex((call) => state.found.has(call));
  if (at < 0) return null;
  const seen = line[at], next = line[at - 1], schemas = schemasWithMatch(seen);
  const left = leftAt(next).filter((part) => hasMatch(part.message));
  const messages = left.filter((part) => part.handle); // their reasons say the most
  const reasons = grouped(messages.length ? messages : left, (part) => part.why).map((some) => because(some, next));
  if (schemas.length) reasons.push(next.changes.why_tools);
  const wentToDigest = left.some((part) => part.kind === "digest" || part.why.startsWith("evicted"));
  const said = [
    "Last seen in ", callLink(seen), `, in ${named([...left.map(placeName), ...schemas.map(schemaName)])}; left at `,
    callLink(next), ` because ${reasons.join("; and ")}.`, wentToDigest && " The new digest does not quote it.",
  ];
  if (messages.length) return { said, source: sourceOf(messages.at(-1)) };
  if (!left.length) return { said, source: { name: schemaName(schemas[0]), schema: schemas[0] } };
  return { said, source: quoted(line.slice(at), next) ?? sourceOf(left[0]) };
}

/** A message's reason opens with what was done to it: "evicted at call 54: …". */
function because(some, call) {
  const { handle, why } = some[0], action = why.match(/^(evicted|removed|shrunk|repaired|altered)\b/);
  if (!handle || !action) return why;
  return `${named(some.map(placeName))} ${some.length > 1 ? "were" : "was"} ${why.replace(` at call ${call.call}:`, ":")}`;
}

/** The evicted message that a digest or a recall took the text from. */
function quoted(line, next) {
  const dropped = next.events.filter((event) => event.text && matchIn(event.text) >= 0);
  const event = [...dropped, ...line.flatMap((call) => call.events)].find((one) => hasMatch(one.key));
  return event && { name: event.handle, original: event.key };
}

/** The text is in an original, and not in what was sent for it. */
function cutOut(line) {
  for (const call of line) {
    const part = partsOf(call).findLast((one) => hasMatch(one.original) && !hasMatch(one.message));
    if (part) return { said: `It was cut out of ${part.handle}, which was ${part.altered}.`, source: sourceOf(part) };
  }
  return null;
}

function neverSent(line) {
  for (const call of line) {
    const event = call.events.find((one) => ["evicted", "removed"].includes(one.action) && hasMatch(one.key));
    if (!event) continue;
    const said = [`It is in ${event.handle}, which was ${event.action} at `, callLink(call), ` before this node had sent it: ${event.why}.`];
    return { said, source: { name: event.handle, original: event.key } };
  }
  return null;
}

function notYet(call) {
  if (hasMatch(call.reply)) return { said: "The model wrote it in its reply to this call.", source: { name: "the reply", original: call.reply } };
  const { calls } = state.thread, later = calls.slice(call.call).find((one) => wasKnown(one) && lineage(one).includes(call));
  if (!later) return null;
  const comes = (where) => ({ said: [`It comes later, ${where} `, callLink(later), "."] });
  if (wasSent(later)) return comes("first in");
  return comes(hasMatch(later.reply) ? "in the reply to" : "in a message that reaches");
}

function elsewhere() {
  const call = state.thread.calls.find((one) => wasKnown(one));
  if (call) return { said: ["Only another node or branch has it, first at ", callLink(call), ` (node ${call.node}).`] };
  const threads = data.threads.filter((thread) => thread.calls.some((one) => wasKnown(one, thread))).slice(0, PLACES_NAMED);
  const isPartial = state.thread.calls.some((one) => partsOf(one).some((part) => data.messages[part.message].missing));
  const last = state.thread.calls.at(-1), lacksLastReply = last.reply == null && !last.error;
  const isChosen = state.thread.calls.some((one) => one.events.some((event) => event.action === "selected"));
  return {
    said: [
      "No request, original or tool schema of this thread has it.",
      isPartial && state.thread.has_text && " Some messages are no longer in the archive, and cannot be searched.",
      !state.thread.has_text && " The store holds no text of this thread, so only messages from its state are searched.",
      lacksLastReply && " The last reply cannot be searched until a later call has seen it.",
      isChosen && " Tools were chosen for each request, and what was never sent of their schemas is not recorded.",
      threads.map((thread) => [" It is in ", button(`thread ${thread.thread}`, () => chooseThread(thread)), "."]),
    ],
  };
}

function opened({ name, original, part, schema }) {
  const text = schema ? schemaText(schema) : textOf(original), at = matchIn(text);
  const start = wholeCharacter(text, Math.max(at - EXCERPT, 0)), end = wholeCharacter(text, at + state.query.length + EXCERPT);
  const sent = part && part.message !== original ? part.message : null;
  const open = () => (schema ? openDialog(name, h("div.text", longText(text))) : showOriginal(name, original, sent));
  return { link: button(`Open ${name}`, open), excerpt: h("div.text", h("pre", marked(text.slice(start, end)))) };
}

function showAnswer(call) {
  const answer = byId("answer");
  answer.hidden = !state.query;
  if (!state.query) return;
  if (state.found.has(call)) return fill(answer, h("p", here(call).said));
  const line = lineage(call), seen = lastSeen(line);
  // A newer message may have brought the text again, and lost it to shrinking.
  const cutAgain = seen && cutOut(line.slice(0, line.findIndex((one) => state.found.has(one)) - 1));
  const { said, source } = seen ?? cutOut(line) ?? neverSent(line) ?? notYet(call) ?? elsewhere();
  const { link, excerpt } = source ? opened(source) : {};
  const again = cutAgain && cutAgain.source.original !== source.original && [" ", cutAgain.said];
  fill(answer, h("p", h("b.bad", "Not here."), " ", said, again, " ", link), excerpt);
  if (excerpt) scrollToMatch(excerpt);
}
