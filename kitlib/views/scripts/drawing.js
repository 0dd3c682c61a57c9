// Elements and canvases. A stranger's text only ever becomes a text node or a title.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function swatch(colour) {
  const made = element("i", { className: "swatch" });
  made.style.background = colour;
  return made;
}

// The canvas cleared and sharp at its width on the page, with a pen in the colour of the text around it.
function freshPen(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  pen.ink = pen.fillStyle = pen.strokeStyle = getComputedStyle(canvas).color;
  return pen;
}

function fillBox(pen, { x, y, width, height }, colour, opacity = 1) {
  Object.assign(pen, { fillStyle: colour, globalAlpha: opacity }).fillRect(x, y, width, height);
  pen.globalAlpha = 1;
}

function write(pen, text, x, y, align = "left", colour = pen.ink) {
  Object.assign(pen, { fillStyle: colour, textAlign: align }).fillText(text, x, y);
}

function boxUnder(boxes, { offsetX, offsetY }) {
  return boxes.findLast(
    ({ x, y, width, height }) => x <= offsetX && offsetX < x + width && y <= offsetY && offsetY < y + height,
  );
}
