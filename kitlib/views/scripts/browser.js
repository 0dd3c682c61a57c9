// The timeline and the panels of the chosen moment, linked. Gives a function that takes them down.

async function showMemory(container, packed) {
  const history = await unpackHistory(packed);
  const hasSites = history.palettes.site.length > 1;
  const state = { position: history.start, block: null, calls: [], by: hasSites ? "site" : "role" };
  const timeline = new Timeline(history, state, update);
  const goTo = (position) => timeline.goTo(position);
  const [heading, key, table, detail, flames] = ["moment", "legend", "allocations", "detail", "stacks"].map(
    (className) => element("div", { className }),
  );
  heading.role = "status";
  const segmentHeading = element("h4");
  const segmentMap = element("canvas", { ariaLabel: "The allocator's segments" });
  let [live, segments, segmentBoxes] = [[], [], []];

  function update(changes) {
    Object.assign(state, changes);
    if ("position" in changes) {
      live = aliveAt(history.blocks, state.position);
      segments = segmentsAt(history, state.position, live);
      if (!live.some((block) => isUnder(history, block, state.calls))) state.calls = [];
      heading.textContent = momentHeading(history, state, live);
      segmentHeading.textContent = describeSegments(segments);
    }
    // A row that was clicked keeps the focus.
    if (Object.keys(changes).some((name) => name !== "block")) {
      key.replaceChildren(...legend(history, state, live));
      table.replaceChildren(...allocationTable(history, state, live, update));
      flames.replaceChildren(flameGraph(history, state, live, update));
    }
    for (const row of table.querySelectorAll("tbody tr")) row.ariaSelected = Number(row.dataset.block) === state.block;
    detail.replaceChildren(...allocationDetail(history, state.block, goTo));
    draw();
  }

  function draw() {
    timeline.draw();
    segmentBoxes = drawSegments(segmentMap, history, state, segments);
  }

  segmentMap.onclick = (event) => update({ block: boxUnder(segmentBoxes, event)?.block ?? null });
  segmentMap.onpointermove = (event) => {
    const { block, segment } = boxUnder(segmentBoxes, event) ?? {};
    const unused = segment
      ? `${formatBytes(segment.size - segment.used)} unused in the segment at 0x${segment.address.toString(16)}`
      : "";
    segmentMap.title = block === undefined ? unused : describeBlock(history, block);
  };

  const button = (text, onclick) => element("button", { onclick }, text);
  const nextFailure = () =>
    (history.failures.find(({ position }) => position > state.position) ?? history.failures[0]).position;
  const colourings = ["site", "role"].map((by) =>
    element("option", { value: by, selected: by === state.by }, `Colour by ${by}`),
  );
  const controls = element(
    "div",
    { className: "controls" },
    history.failures.length
      ? button(history.failures.length > 1 ? "Next failure" : "Failure", () => goTo(nextFailure()))
      : "",
    button("Peak", () => goTo(history.peak)),
    button("End", () => goTo(history.length - 1)),
    button("Zoom in", () => timeline.zoom(1 / 3)),
    button("Zoom out", () => timeline.zoom(3)),
    button("All events", () => timeline.show(0, history.length)),
    element("select", { ariaLabel: "Colours", onchange: ({ target }) => update({ by: target.value }) }, ...colourings),
    element("span", {}, `${history.source}, GPU ${history.device}, ${plural(history.length, "event")}`),
  );
  const section = (title, content) => element("section", {}, title, content);
  const root = element(
    "div",
    { className: "kitlib-memory tex2jax_ignore mathjax_ignore" },
    controls,
    timeline.canvas,
    timeline.pointed,
    heading,
    key,
    element(
      "div",
      { className: "pair" },
      section(element("h4", {}, "Allocations"), table),
      section(element("h4", {}, "The chosen allocation"), detail),
    ),
    section(element("h4", {}, "Stacks"), flames),
    history.segments.size.length ? section(segmentHeading, element("div", { className: "segments" }, segmentMap)) : "",
  );
  container.replaceChildren(root);
  update({ position: history.start });

  // A canvas does not follow its width or the theme by itself.
  const [resizes, themes] = [new ResizeObserver(draw), new MutationObserver(draw)];
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  resizes.observe(timeline.canvas);
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });
  scheme.onchange = draw;
  return () => {
    resizes.disconnect();
    themes.disconnect();
    scheme.onchange = null;
  };
}
