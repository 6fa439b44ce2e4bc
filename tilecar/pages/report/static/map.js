// The map: imagery and layers on one canvas, and the figures of the shape that was clicked.

const $ = (id) => document.getElementById(id);

function element(tag, textContent, ...children) {
  const made = Object.assign(document.createElement(tag), { textContent });
  made.append(...children);
  return made;
}

class ReportMap {
  static SLOW_MS = 40;
  static LEAST_VIEW_M = 120;

  constructor(layers, sheets) {
    Object.assign(this, { layers, sheets, chosen: null, drawn: null, tookMs: 0 });
    this.canvas = $("map").firstElementChild;
    this.context = this.canvas.getContext("2d");
    this.tiles = [...$("tiles").children].map((image) => [image, JSON.parse(image.dataset.corners)]);
    this.view = new Viewport($("map"), {
      changed: () => this.#moved(),
      tapped: (point) => this.#choose(point),
      maxScale: 14,
      sharesWheel: () => document.activeElement !== $("map"),
    });
    this.view.home = [0, 0, ...JSON.parse($("map").dataset.size)];
    this.view.fit();
    $("legend").addEventListener("change", () => this.draw());
    $("zoom-in").addEventListener("click", () => this.view.zoom(2));
    $("zoom-out").addEventListener("click", () => this.view.zoom(1 / 2));
    $("zoom-fit").addEventListener("click", () => this.view.fit());
    $("map").addEventListener("dblclick", (event) => this.view.zoom(2, [event.offsetX, event.offsetY]));
    $("map").addEventListener("keydown", (event) => this.#press(event));
    // Paper has another size than the screen, and the page is printed before any frame is drawn.
    matchMedia("print").addEventListener("change", () => {
      if (this.view.isHome) this.view.fit();
      this.draw();
    });
  }

  // Go to some shapes of a layer, and show a row of a sheet for them.
  visit(layer, shapes, sheet, row) {
    const [left, top, right, bottom] = shapes.length ? layer.boxOf(shapes) : [];
    if (left <= right) {
      const [x, y] = [right - left, bottom - top].map((side) => Math.max(side * 0.15, (ReportMap.LEAST_VIEW_M - side) / 2));
      this.view.fit([left - x, top - y, right + x, bottom + y]);
    }
    this.#show({ layer, shapes }, sheet, row);
    $("where").scrollIntoView({ behavior: "smooth", block: "nearest" });
  }

  get #shown() {
    return this.layers.filter((_, number) => document.querySelector(`[data-layer="${number}"]`)?.checked);
  }

  #press(event) {
    const pan = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] }[event.key];
    const zoom = { "+": 2, "=": 2, "-": 1 / 2 }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey || !(pan || zoom)) return;
    event.preventDefault();
    if (pan) this.view.pan(...pan);
    else this.view.zoom(zoom);
  }

  #choose(point) {
    for (const layer of this.#shown.reverse().filter((each) => Number.isInteger(each.sheet))) {
      const shape = layer.shapeAt(this.context, point, 10 / this.view.scale), sheet = this.sheets[layer.sheet];
      if (shape >= 0 && shape < sheet[0].cells.length) return this.#show({ layer, shapes: [shape] }, sheet, shape);
    }
    this.#show(null);
  }

  #show(chosen, sheet, row) {
    this.chosen = chosen;
    $("details").hidden = !chosen;
    if (chosen) {
      const [name, ...rest] = sheet;
      const lines = rest.map(({ heading, cells }) => element("p", heading, element("b", cells[row])));
      $("details").replaceChildren(element("h3", name.cells[row]), ...lines);
    }
    this.draw();
  }

  // While a map that is slow to draw is moving, its last picture is stretched in its place.
  #moved() {
    clearTimeout(this.timer);
    cancelAnimationFrame(this.frame);
    if (this.tookMs < ReportMap.SLOW_MS) {
      this.frame = requestAnimationFrame(() => this.draw());
      return;
    }
    const factor = this.view.scale / this.drawn.scale;
    const [x, y] = this.view.origin.map((side, axis) => side - this.drawn.origin[axis] * factor);
    this.canvas.style.transform = `translate(${x}px, ${y}px) scale(${factor})`;
    this.timer = setTimeout(() => this.draw(), 150);
  }

  draw() {
    const started = performance.now(), { canvas, context, view } = this;
    const density = Math.max(devicePixelRatio, matchMedia("print").matches ? 2.5 : 1);
    const [width, height] = view.size.map((side) => Math.max(1, Math.round(side * density)));
    const [left, top] = view.origin.map((side) => side * density), scale = view.scale * density;
    const camera = { scale, left, top, width, height, density };
    Object.assign(canvas, { width, height }).style.transform = "";
    Object.assign(context, { imageSmoothingQuality: "high", lineJoin: "round", lineCap: "round" });
    for (const [image, [x, y, rightX, rightY, downX, downY]] of this.tiles) {
      context.setTransform(scale, 0, 0, scale, left, top);
      context.transform(rightX - x, rightY - y, downX - x, downY - y, x, y);
      context.drawImage(image, 0, 0, 1, 1);
    }
    context.resetTransform();
    for (const layer of this.#shown) {
      if (layer === this.chosen?.layer && this.chosen.shapes.length) layer.highlight(context, camera, this.chosen.shapes);
      layer.draw(context, camera);
    }
    this.#drawScale();
    $("legend").classList.toggle("far", view.scale < DotLayer.DETAIL_PX_PER_M);
    this.drawn = { scale: view.scale, origin: view.origin };
    this.tookMs = performance.now() - started;
  }

  #drawScale() {
    const mostM = 130 / this.view.scale, power = 10 ** Math.floor(Math.log10(mostM));
    const lengthM = power * [5, 2, 1].find((digit) => digit * power <= mostM);
    $("scale").textContent = lengthM < 1000 ? `${lengthM} m` : `${lengthM / 1000} km`;
    $("scale").style.width = `${(100 * lengthM * this.view.scale) / this.view.size[0]}%`;
  }
}
