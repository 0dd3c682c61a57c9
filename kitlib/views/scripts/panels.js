// What one moment holds: its allocations, their stacks and the segments; and one allocation in full.

const MOST_ROWS = 200;
const MOST_SEGMENTS = 600;
const SEGMENT_ROW = 14;
const FLAME_ROW = 19;

function colourOf(history, state, block) {
  return history.palettes[state.by][history.blocks[state.by][block]][1];
}

function momentHeading(history, { position }, live) {
  const failure = history.failures.find((each) => each.position === position);
  const landmark = failure
    ? `A request for ${formatBytes(failure.size)} fails at `
    : position === history.peak
      ? "The peak, at "
      : "At ";
  const reserved = history.events.reserved.length
    ? `, of ${formatBytes(history.events.reserved[position])} reserved`
    : "";
  const held = `${formatBytes(history.live[position])} is live in ${plural(live.length, "allocation")}`;
  return `${landmark}${describeEvent(history, position)}: ${held}${reserved}`;
}

// Each group's colour, and what it holds at the moment.
function legend(history, state, live) {
  const held = history.palettes[state.by].map(() => 0);
  for (const block of live) held[history.blocks[state.by][block]] += history.blocks.size[block];
  const entries = history.palettes[state.by].map(([name, colour], group) =>
    element("span", {}, swatch(colour), `${name} `, element("b", {}, held[group] ? formatBytes(held[group]) : "")),
  );
  return history.events.reserved.length ? [...entries, element("span", {}, "╌╌ reserved")] : entries;
}

function isUnder(history, block, calls) {
  const path = history.paths[history.blocks.path[block]];
  return calls.every((frame, depth) => path[depth] === frame);
}

function allocationTable(history, state, live, update) {
  const { born, died, size } = history.blocks;
  const chosen = live.filter((block) => isUnder(history, block, state.calls)).sort((a, b) => size[b] - size[a]);
  const eventAt = (position, otherwise) =>
    position in history.events.sequence ? formatCount(history.events.sequence[position]) : otherwise;
  const rows = chosen.slice(0, MOST_ROWS).map((block) => {
    const site = [swatch(colourOf(history, state, block)), siteOf(history, block)];
    const cells = [
      [formatBytes(size[block])],
      [roleOf(history, block)],
      site,
      [eventAt(born[block], "earlier")],
      [eventAt(died[block], "not yet")],
    ];
    const choose = () => update({ block });
    const row = element("tr", { tabIndex: 0, onclick: choose, onkeydown: ({ key }) => key === "Enter" && choose() });
    row.dataset.block = block;
    row.append(...cells.map((cell) => element("td", {}, ...cell)));
    return row;
  });
  const headings = ["Size", "Role", "Call site", "Allocated", "Freed"].map((text) => element("th", {}, text));
  const rest = chosen.slice(MOST_ROWS);
  const leftOut = `${plural(rest.length, "smaller allocation")}, ${formatBytes(rest.reduce((sum, block) => sum + size[block], 0))} in all`;
  return [
    element("table", {}, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows)),
    rest.length ? element("p", {}, `Not listed: ${leftOut}.`) : "",
  ];
}

function allocationDetail(history, block, goTo) {
  if (block === null) return [element("p", {}, "Click an allocation to see its stack and lifetime.")];
  const { born, died, address, path, freedBy } = history.blocks;
  const { microseconds } = history.events;
  const link = (position) =>
    element("button", { className: "link", onclick: () => goTo(position) }, describeEvent(history, position));
  const [isOlder, isKept] = [born[block] < 0, died[block] === history.length];
  const duration = microseconds.length
    ? `, ${formatDuration(microseconds[died[block]] - microseconds[born[block]])}`
    : "";
  const lifetime = isOlder || isKept ? "" : ` It lives for ${plural(died[block] - born[block], "event")}${duration}.`;
  const stack = (heading, number) => {
    const frames = framesOf(history, number).reverse();
    const items = frames.map((frame) =>
      element("li", { title: frame.file, className: frame.isOwn ? "own" : "" }, frame.name),
    );
    return frames.length ? [element("p", {}, heading), element("ol", {}, ...items)] : [];
  };
  const place = address[block] < 0 ? "" : `, at 0x${address[block].toString(16)}`;
  return [
    element("p", {}, element("b", {}, describeBlock(history, block)), place),
    element(
      "p",
      {},
      ...(isOlder ? ["Allocated before the history"] : ["Allocated at ", link(born[block])]),
      ...(isKept ? [", and still alive at the end."] : [", and freed at ", link(died[block]), `.${lifetime}`]),
    ),
    ...stack("Allocated by, innermost first:", path[block]),
    ...stack("Freed by:", freedBy[block]),
  ];
}

// Clicking a frame widens it, and narrows the table to what it allocated.
function flameGraph(history, state, live, update) {
  const root = { size: 0, calls: new Map() };
  for (const block of live.filter((each) => isUnder(history, each, state.calls))) {
    let node = root;
    root.size += history.blocks.size[block];
    for (const frame of history.paths[history.blocks.path[block]]) {
      if (!node.calls.has(frame)) node.calls.set(frame, { size: 0, calls: new Map() });
      node = node.calls.get(frame);
      node.size += history.blocks.size[block];
    }
  }
  const graph = element("div", { className: "flames" });
  let deepest = 0;
  const place = (node, calls, start) => {
    const all = { name: state.calls.length ? "◂ all allocations" : "all allocations" };
    const frame = history.frames[calls.at(-1)] ?? all;
    const label = node === root && state.calls.length ? frame.name : `${frame.name}: ${formatBytes(node.size)}`;
    const box = element("button", { title: label, onclick: () => update({ calls }) }, label);
    const [left, width] = [start / root.size || 0, node === root ? 1 : node.size / root.size].map(
      (share) => `${100 * share}%`,
    );
    Object.assign(box.style, { left, width, top: `${calls.length * FLAME_ROW}px` });
    if (frame.isOwn) Object.assign(box.style, { background: frame.colour, color: frame.ink });
    graph.append(box);
    deepest = Math.max(deepest, calls.length);
    for (const [call, below] of [...node.calls].sort((a, b) => b[1].size - a[1].size)) {
      if (below.size > root.size / 500) place(below, [...calls, call], start);
      start += below.size;
    }
  };
  place(root, [], 0);
  graph.style.height = `${(deepest + 1) * FLAME_ROW}px`;
  return graph;
}

// A row for each segment, those with the most in holes first, under any failed request on the same scale.
function drawSegments(canvas, history, state, segments) {
  const holes = ({ size, used }) => (used ? size - used : 0);
  const shown = segments.toSorted((a, b) => holes(b) - holes(a) || b.size - a.size).slice(0, MOST_SEGMENTS);
  const failure = history.failures.find((each) => each.position === state.position);
  const rows = failure ? [{ size: failure.size, blocks: [], isRequest: true }, ...shown] : shown;
  const pen = freshPen(canvas, rows.length * SEGMENT_ROW);
  const hasStreams = segments.some(({ stream }) => stream !== segments[0].stream);
  const labelOf = ({ size, isRequest, isPrivate, stream }) =>
    `${isRequest ? "request, " : isPrivate ? "private, " : hasStreams ? `stream ${stream + 1}, ` : ""}${formatBytes(size)}`;
  const left = Math.max(...rows.map((row) => pen.measureText(labelOf(row)).width)) + 8;
  const scale = (canvas.clientWidth - left) / Math.max(...rows.map(({ size }) => size));
  const { address, size } = history.blocks;
  return rows.flatMap((row, nth) => {
    const whole = { x: left, y: nth * SEGMENT_ROW + 1, width: Math.max(row.size * scale, 1), height: SEGMENT_ROW - 2 };
    write(
      pen,
      labelOf(row),
      left - 5,
      whole.y + whole.height / 2,
      "right",
      row.isRequest ? history.failureColour : pen.ink,
    );
    fillBox(pen, whole, row.isRequest ? history.failureColour : pen.ink, row.isRequest ? 1 : 0.12);
    const boxes = row.blocks.map((block) => {
      const width = size[block] * scale;
      const box = {
        ...whole,
        x: left + (address[block] - row.address) * scale,
        width: width > 3 ? width - 1 : width,
        block,
      };
      fillBox(pen, box, block === state.block ? pen.ink : colourOf(history, state, block));
      return box;
    });
    return row.isRequest ? [] : [{ ...whole, segment: row }, ...boxes];
  });
}

function describeSegments(segments) {
  const reserved = segments.reduce((sum, { size }) => sum + size, 0);
  const leftOut = segments.length > MOST_SEGMENTS ? ` (${MOST_SEGMENTS} are drawn)` : "";
  return `Segments: ${formatCount(segments.length)}${leftOut}, of ${formatBytes(reserved)} in all`;
}
