// An element's data-click or data-change holds the action that it asks Python for, as JSON.
const KEYS = {
  ArrowLeft: ["move", -1],
  ArrowRight: ["move", 1],
  ArrowUp: ["move_line", -1],
  ArrowDown: ["move_line", 1],
  Home: ["move", -1e9],
  End: ["move", 1e9],
};

// Changes only what differs, so that focus, scrolling and a slider's drag all last.
function patch(old, wanted, isBusy) {
  if (old.nodeName !== wanted.nodeName) return old.replaceWith(wanted);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data === wanted.data || (old.data = wanted.data));
  const value = wanted.value;
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  patchChildren(old, wanted, isBusy);
  const isInUse = old.matches(":focus") && (isBusy || old.isHalfTyped);
  if (old.matches("input, select") && !isInUse) old.value = value;
}

function patchChildren(old, wanted, isBusy) {
  const [olds, news] = [[...old.childNodes], [...wanted.childNodes]];
  news.forEach((child, at) => (olds[at] ? patch(olds[at], child, isBusy) : old.append(child)));
  olds.slice(news.length).forEach((child) => child.remove());
}

function showCurrentLine(source) {
  const line = source.querySelector(".current");
  if (!line || source.shownLine === line.dataset.click) return;
  source.shownLine = line.dataset.click;
  const above = line.offsetTop - source.scrollTop;
  const isInSight = above >= 0 && above + line.offsetHeight <= source.clientHeight;
  if (!isInSight) source.scrollTop = line.offsetTop - source.clientHeight / 2;
}

export default {
  render({ model, el }) {
    el.classList.add("kitlib-debugger", "tex2jax_ignore", "mathjax_ignore");
    el.tabIndex = 0;
    el.dataset.lmSuppressShortcuts = "true"; // Or JupyterLab takes the arrow keys.
    let unanswered = 0;
    let latestDrag = null;
    let pane = 0;

    function ask(action) {
      unanswered++;
      el.ariaBusy = "true";
      model.send(action);
    }

    model.on("msg:custom", () => {
      unanswered = Math.max(unanswered - 1, 0);
      if (latestDrag) ask(latestDrag);
      latestDrag = null;
      el.ariaBusy = String(unanswered > 0);
      if (!unanswered) redraws.forEach((redraw) => redraw()); // A field that was refused goes back to its value.
    });

    const redraws = ["threads", "maps"].map((part) => {
      const box = el.appendChild(document.createElement("div"));
      function redraw() {
        const wanted = document.createElement("template");
        wanted.innerHTML = model.get(part);
        const hadFocus = el.contains(document.activeElement);
        patchChildren(box, wanted.content, unanswered > 0);
        if (hadFocus && !el.matches(":focus-within")) el.focus({ preventScroll: true });
        requestAnimationFrame(() => box.querySelectorAll(".source").forEach(showCurrentLine));
      }
      model.on(`change:${part}`, redraw);
      redraw();
      return redraw;
    });

    el.addEventListener("click", ({ target }) => {
      pane = Number(target.closest("[data-pane]")?.dataset.pane ?? 0);
      const action = target.closest("[data-click]")?.dataset.click;
      // A drag over a line selects its text, and is no click.
      const isDrag = !target.closest("button") && !getSelection().isCollapsed && el.contains(getSelection().focusNode);
      if (!action || isDrag) return;
      ask(JSON.parse(action));
      if (target.closest(".history")) el.querySelector(".source").scrollIntoView({ block: "nearest" });
    });

    const valued = (field) => [...JSON.parse(field.dataset.change), field.value];
    function submit(field) {
      if (field.isHalfTyped || field.matches("select")) ask(valued(field));
      field.isHalfTyped = false;
    }

    el.addEventListener("change", ({ target }) => submit(target));
    el.addEventListener("input", ({ target }) => {
      target.isHalfTyped = target.type === "number";
      if (target.type !== "range") return;
      // A drag asks for more steps than can be drawn, so only the latest waits its turn.
      if (unanswered) latestDrag = valued(target);
      else ask(valued(target));
    });

    el.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && event.target.isHalfTyped) return submit(event.target);
      const [action, by] = KEYS[event.key] ?? [];
      const isForField = event.target.matches("select, input:not([type=range])");
      if (isForField || event.ctrlKey || event.metaKey || event.altKey || !(action || event.key === "Backspace")) return;
      event.preventDefault();
      event.stopPropagation();
      if (!(event.repeat && unanswered)) ask(action ? [action, pane, by] : ["back"]);
    });
  },
};
