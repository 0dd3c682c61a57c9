// Live memory over the events, with each allocation that is large enough to see as a band of its own.

const PLOT = { left: 62, right: 8, top: 22, height: 240, bottom: 22 };
const THINNEST_BAND = 2;
const FEWEST_EVENTS = 8;

class Timeline {
  constructor(history, state, update) {
    Object.assign(this, { history, state, update, start: 0, stop: history.length, boxes: [] });
    this.canvas = element("canvas", { className: "timeline", tabIndex: 0, ariaLabel: "Live memory over time" });
    // JupyterLab takes the arrow keys for its own shortcuts, unless an element asks it not to.
    this.canvas.dataset.lmSuppressShortcuts = "true";
    this.pointed = element("p", { className: "pointed" });
    this.canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    this.canvas.onpointerdown = (event) => this.onPress(event);
    this.canvas.onpointermove = (event) => this.onMove(event);
    this.canvas.onpointerup = (event) => this.onRelease(event);
    this.canvas.onpointerleave = this.canvas.onpointercancel = () => this.rest();
    this.canvas.onkeydown = (event) => this.onKey(event);
    this.rest();
  }

  get width() {
    return Math.max(this.canvas.clientWidth - PLOT.left - PLOT.right, 1);
  }

  xOf(position) {
    return PLOT.left + ((position - this.start) / (this.stop - this.start)) * this.width;
  }

  positionOf(x) {
    return this.start + ((x - PLOT.left) / this.width) * (this.stop - this.start);
  }

  yOf(bytes) {
    return PLOT.top + PLOT.height * (1 - bytes / this.ceiling);
  }

  show(start, span) {
    span = Math.min(Math.max(span, FEWEST_EVENTS), this.history.length);
    this.start = Math.min(Math.max(start, 0), this.history.length - span);
    this.stop = this.start + span;
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  zoom(factor, around = this.state.position + 0.5) {
    const span = this.stop - this.start;
    const kept = Math.min(Math.max((around - this.start) / span, 0), 1);
    const wanted = Math.max(span * factor, FEWEST_EVENTS);
    this.show(around - kept * wanted, wanted);
  }

  goTo(position) {
    const span = this.stop - this.start;
    if (position < this.start || position + 1 > this.stop) this.show(position - span / 2, span);
    this.update({ position });
  }

  rest() {
    this.press = null;
    this.pointed.textContent = "Scroll to zoom, drag to pan, and click to choose a moment and an allocation.";
  }

  onWheel(event) {
    const span = this.stop - this.start;
    // With nothing left to zoom out to, the page scrolls.
    if (event.deltaY > 0 && span === this.history.length) return;
    event.preventDefault();
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
      this.show(this.start + (event.deltaX / this.width) * span, span);
    else this.zoom(Math.exp(event.deltaY / 300), this.positionOf(event.offsetX));
  }

  onPress(event) {
    if (event.button !== 0) return;
    this.press = { x: event.offsetX, start: this.start, isDrag: false };
    this.canvas.setPointerCapture(event.pointerId);
  }

  onMove(event) {
    const span = this.stop - this.start;
    if (this.press && (this.press.isDrag ||= Math.abs(event.offsetX - this.press.x) > 3)) {
      return this.show(this.press.start - ((event.offsetX - this.press.x) / this.width) * span, span);
    }
    const position = this.momentUnder(event);
    const block = boxUnder(this.boxes, event)?.block;
    const level = `${describeEvent(this.history, position)}: ${formatBytes(this.history.live[position])} live`;
    this.pointed.textContent = block === undefined ? level : `${level}. Here: ${describeBlock(this.history, block)}`;
  }

  onRelease(event) {
    if (this.press && !this.press.isDrag) {
      const position = this.momentUnder(event);
      const box = boxUnder(this.boxes, event);
      this.update({ position, block: box ? (box.block ?? this.largestThinBlock(box.group, position)) : null });
    }
    this.press = null;
  }

  // It stands for all those of a group that are too thin to tell apart.
  largestThinBlock(number, position) {
    const { size, [this.state.by]: group } = this.history.blocks;
    const thin = aliveAt(this.history.blocks, position).filter(
      (block) => group[block] === number && size[block] < this.thinnest,
    );
    return thin.sort((a, b) => size[b] - size[a])[0] ?? null;
  }

  onKey(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    this.goTo(Math.min(Math.max(this.state.position + step, 0), this.history.length - 1));
  }

  momentUnder({ offsetX }) {
    // A failure is one event among many, so its line attracts the pointer.
    const isCoarse = this.stop - this.start > this.width / 4;
    const failure = this.history.failures.find(({ position }) => Math.abs(this.xOf(position + 0.5) - offsetX) <= 3);
    if (failure && isCoarse) return failure.position;
    return this.moments[Math.min(Math.max(this.columnOf(this.positionOf(offsetX)), 0), this.moments.length - 1)];
  }

  columnOf(position) {
    return Math.floor((position - this.first) / this.step);
  }

  // Each column is drawn at its fullest moment, so that no peak is lost.
  divide() {
    const { history } = this;
    this.step = Math.ceil((this.stop - this.start) / this.width);
    this.first = Math.floor(this.start / this.step) * this.step;
    this.moments = [];
    this.edges = [PLOT.left];
    for (let start = this.first; start < this.stop; start += this.step) {
      const stop = Math.min(start + this.step, history.length);
      this.moments.push(fullest(history, start, stop));
      this.edges.push(Math.round(Math.min(this.xOf(stop), PLOT.left + this.width)));
    }
    const heights = this.moments.map((at) => Math.max(history.live[at], history.events.reserved[at] ?? 0));
    this.ceiling = Math.max(...heights, 1) * 1.02;
    this.thinnest = (THINNEST_BAND / PLOT.height) * this.ceiling;
  }

  draw() {
    this.frame = cancelAnimationFrame(this.frame);
    const pen = freshPen(this.canvas, PLOT.top + PLOT.height + PLOT.bottom);
    this.divide();
    this.drawAxes(pen);
    this.drawAllocations(pen);
    this.drawReserved(pen);
    this.drawMarks(pen);
  }

  drawAllocations(pen) {
    const { born, died, size, [this.state.by]: group } = this.history.blocks;
    const palette = this.history.palettes[this.state.by];
    const columns = this.moments.length;
    const changes = palette.map(() => new Float64Array(columns + 1));
    const bands = palette.map(() => []);
    const columnFrom = this.columnFinder();
    for (let block = 0; block < size.length; block++) {
      const from = columnFrom(born[block]);
      const to = columnFrom(died[block]);
      if (from >= to) continue;
      if (size[block] >= this.thinnest || block === this.state.block) bands[group[block]].push([block, from, to]);
      else {
        changes[group[block]][from] += size[block];
        changes[group[block]][to] -= size[block];
      }
    }
    const floors = new Float64Array(columns);
    this.boxes = [];
    for (const number of this.stackingOrder()) {
      const colour = palette[number][1];
      runningTotals(changes[number])
        .subarray(0, columns)
        .forEach((bytes, column) => {
          if (!bytes) return;
          this.boxes.push({ ...this.boxAt(column, column + 1, floors[column], bytes), group: number });
          fillBox(pen, this.boxes.at(-1), colour);
          floors[column] += bytes;
        });
      bands[number].forEach(([block, from, to], nth) => {
        for (let start = from, stop = from + 1; start < to; stop++) {
          if (stop < to && floors[stop] === floors[start]) continue;
          const box = { ...this.boxAt(start, stop, floors[start], size[block]), block };
          fillBox(pen, box, colour, nth % 2 ? 0.72 : 1);
          this.boxes.push(box);
          start = stop;
        }
        for (let column = from; column < to; column++) floors[column] += size[block];
      });
    }
    for (const box of this.boxes) {
      if (box.block === this.state.block) fillBox(pen, { ...box, height: Math.max(box.height, 2) }, pen.ink, 0.8);
    }
  }

  // Gives the first column whose moment is not before a position. It is asked twice for every block, so it is a table.
  columnFinder() {
    const { first, moments } = this;
    const table = new Uint16Array(moments.at(-1) + 2 - first);
    moments.forEach((moment, column) =>
      table.fill(column + 1, moment + 1 - first, (moments[column + 1] ?? Infinity) + 1 - first),
    );
    return (position) => table[Math.min(Math.max(position - first, 0), table.length - 1)];
  }

  // The groups whose bytes live longest lie at the bottom, where they stay level.
  stackingOrder() {
    const { born, died, size, [this.state.by]: group } = this.history.blocks;
    this.orders ??= {};
    if (!this.orders[this.state.by]) {
      const sums = this.history.palettes[this.state.by].map((_, number) => ({ number, bytes: 1, area: 0 }));
      size.forEach((bytes, block) => {
        sums[group[block]].bytes += bytes;
        sums[group[block]].area += bytes * (died[block] - born[block]);
      });
      this.orders[this.state.by] = sums.sort((a, b) => b.area / b.bytes - a.area / a.bytes).map((sum) => sum.number);
    }
    return this.orders[this.state.by];
  }

  boxAt(from, to, floor, bytes) {
    const [top, bottom] = [Math.round(this.yOf(floor + bytes)), Math.round(this.yOf(floor))];
    return { x: this.edges[from], y: top, width: this.edges[to] - this.edges[from], height: bottom - top };
  }

  drawReserved(pen) {
    const { reserved } = this.history.events;
    if (!reserved.length) return;
    pen.beginPath();
    this.moments.forEach((at, column) => {
      pen.lineTo(this.edges[column], this.yOf(reserved[at]));
      pen.lineTo(this.edges[column + 1], this.yOf(reserved[at]));
    });
    pen.setLineDash([4, 3]);
    pen.stroke();
  }

  drawAxes(pen) {
    const bytesApart = 2 ** Math.ceil(Math.log2(this.ceiling / 6));
    for (let bytes = 0; bytes <= this.ceiling; bytes += bytesApart) {
      fillBox(pen, { x: PLOT.left, y: Math.round(this.yOf(bytes)), width: this.width, height: 1 }, pen.ink, 0.12);
      write(pen, bytes ? formatBytes(bytes) : "0", PLOT.left - 5, this.yOf(bytes), "right");
    }
    const least = Math.max(((this.stop - this.start) * 80) / this.width, 1);
    const apart = [1, 2, 5, 10].map((times) => times * 10 ** Math.floor(Math.log10(least))).find((gap) => gap >= least);
    const y = PLOT.top + PLOT.height + 12;
    write(pen, "event", PLOT.left - 20, y, "right");
    for (
      let position = Math.ceil(this.start / apart) * apart;
      this.xOf(position + 0.5) < PLOT.left + this.width - 16;
      position += apart
    ) {
      if (position < this.history.length)
        write(pen, formatCount(this.history.events.sequence[position]), this.xOf(position + 0.5), y, "center");
    }
  }

  drawMarks(pen) {
    const { failures, failureColour } = this.history;
    const isShown = (position) => this.start < position + 0.5 && position + 0.5 < this.stop;
    const line = (position, width, colour) =>
      fillBox(
        pen,
        { x: this.xOf(position + 0.5) - width / 2, y: PLOT.top - 6, width, height: PLOT.height + 6 },
        colour,
      );
    if (isShown(this.state.position)) line(this.state.position, 1.5, pen.ink);
    const shown = failures.filter(({ position }) => isShown(position));
    shown.forEach(({ position }) => line(position, 3, failureColour));
    for (const { position, size } of shown.slice(0, 1)) {
      const x = this.xOf(position + 0.5);
      write(
        pen,
        `a request for ${formatBytes(size)} fails`,
        x,
        8,
        x > PLOT.left + this.width / 2 ? "right" : "left",
        failureColour,
      );
    }
  }
}
