// A history of allocations, as memory_browser.py packs it. A position counts its events from 0.

async function unpackHistory(packed) {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const history = await new Response(text).json();
  for (const table of [history.events, history.blocks, history.segments]) {
    for (const name in table) table[name] = runningTotals(table[name]);
  }
  const { born, died, size } = history.blocks;
  history.length = history.events.sequence.length;
  const changes = new Float64Array(history.length + 1);
  for (let block = 0; block < size.length; block++) {
    changes[Math.max(born[block], 0)] += size[block];
    changes[died[block]] -= size[block];
  }
  history.live = runningTotals(changes);
  history.peak = fullest(history, 0, history.length);
  return history;
}

function runningTotals(changes) {
  const totals = new Float64Array(changes.length);
  for (let at = 0, total = 0; at < changes.length; at++) totals[at] = total += changes[at];
  return totals;
}

function fullest({ live }, start, stop) {
  let best = start;
  for (let position = start + 1; position < stop; position++) if (live[position] > live[best]) best = position;
  return best;
}

// The rows of the blocks or the segments that are alive after an event.
function aliveAt({ born, died }, position) {
  const rows = [];
  for (let row = 0; row < born.length; row++) if (born[row] <= position && position < died[row]) rows.push(row);
  return rows;
}

// Each with its live blocks. The adjacent pieces of an expandable segment are one.
function segmentsAt({ segments, blocks, isExpandable }, position, live) {
  const joined = [];
  for (const row of aliveAt(segments, position).sort((a, b) => segments.address[a] - segments.address[b])) {
    const last = joined.at(-1);
    if (isExpandable && last && last.address + last.size === segments.address[row]) last.size += segments.size[row];
    else {
      const { address, size, stream, isPrivate } = segments;
      joined.push({
        address: address[row],
        size: size[row],
        stream: stream[row],
        isPrivate: isPrivate[row],
        used: 0,
        blocks: [],
      });
    }
  }
  let at = 0;
  for (const block of live.toSorted((a, b) => blocks.address[a] - blocks.address[b])) {
    while (joined[at] && joined[at].address + joined[at].size <= blocks.address[block]) at++;
    if (joined[at]?.address <= blocks.address[block]) {
      joined[at].blocks.push(block);
      joined[at].used += blocks.size[block];
    }
  }
  return joined;
}

function framesOf(history, path) {
  return history.paths[path].map((frame) => history.frames[frame]);
}

// The buffer's name if it has one, and the user's own line.
function siteOf(history, block) {
  const frames = framesOf(history, history.blocks.path[block]);
  const site = frames.findLast((frame) => frame.isOwn) ?? frames.at(-1);
  return [history.names[block], site.name].filter(Boolean).join(", ");
}

function roleOf(history, block) {
  return history.palettes.role[history.blocks.role[block]][0];
}

function describeBlock(history, block) {
  return `${formatBytes(history.blocks.size[block])}, ${roleOf(history, block)}, ${siteOf(history, block)}`;
}

function describeEvent({ events }, position) {
  const time = events.microseconds.length ? ` (${formatDuration(events.microseconds[position])})` : "";
  return `event ${formatCount(events.sequence[position])}${time}`;
}

function formatCount(count, decimals = 0) {
  return count.toLocaleString("en-US", { maximumFractionDigits: decimals, roundingMode: "halfEven" });
}

function plural(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function formatBytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 5);
  return power ? `${formatCount(size / 1024 ** power, 2)} ${"KMGTP"[power - 1]}iB` : plural(size, "byte");
}

function formatDuration(microseconds) {
  return microseconds < 1e6 ? `${formatCount(microseconds / 1e3, 2)} ms` : `${formatCount(microseconds / 1e6, 3)} s`;
}
