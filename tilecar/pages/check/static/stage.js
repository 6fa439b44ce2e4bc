// The picture of a plot with its outline and marks, and what the pointer is on.

const $ = (id) => document.getElementById(id);
const RING_M = 1.15, REACH_M = 1.5, REACH_PX = 9, MARGIN_M = 3, LEAST_VIEW_M = 40;
const RING = `M${RING_M} 0A${RING_M} ${RING_M} 0 0 0 ${-RING_M} 0A${RING_M} ${RING_M} 0 0 0 ${RING_M} 0`;
const SHAPES = { lorry: "M-1.1 -1.1H1.1V1.1H-1.1Z", removed: "M-.6 -.6L.6 .6M-.6 .6L.6 -.6" };

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function lookOf({ kind, was }) {
  if (kind === "none") return "removed";
  return kind === "car" && was !== "car" ? "added" : kind;
}

export class Stage {
  #marks = [];
  #pointer = null;
  #fresh = null;

  constructor(tapped) {
    const changed = () => {
      $("plane").setAttribute("transform", `translate(${this.view.origin}) scale(${this.view.scale})`);
      this.#point();
    };
    this.view = new Viewport($("stage"), { changed, tapped, maxScale: 80 });
    const follow = (event) => {
      this.#pointer = event.type === "pointerleave" ? null : event;
      this.#point();
    };
    for (const type of ["pointermove", "pointerleave"]) $("stage").addEventListener(type, follow);
  }

  // Where the pointer is, if it is over the stage.
  get pointer() {
    return this.#pointer && this.view.pointOf(this.#pointer);
  }

  showPlot(plot, image) {
    const rings = plot.outline.map((ring) => `M${ring.join("L")}Z`).join("");
    const [width, height] = plot.size;
    // Laid out in pixels and then scaled, since a browser rounds the size of an element.
    const placing = { width: image.width, height: image.height, transform: `scale(${width / image.width})` };
    for (const [name, value] of Object.entries(placing)) $("picture").setAttribute(name, value);
    $("picture").replaceChildren(image);
    $("outline").setAttribute("d", rings);
    $("surround").setAttribute("d", `M-1 -1H${width + 1}V${height + 1}H-1Z${rings}`);
    const [left, top, right, bottom] = plot.bounds;
    const [x, y] = [right - left, bottom - top].map((side) => Math.max(MARGIN_M, (LEAST_VIEW_M - side) / 2));
    this.view.home = [left - x, top - y, right + x, bottom + y];
    this.view.fit();
  }

  // `fresh` is the mark that was just made. It keeps its own colour until the pointer has left it.
  showMarks(marks, fresh = null) {
    this.#fresh = fresh;
    this.#marks = marks.map((mark) => {
      const look = lookOf(mark), d = SHAPES[look] ?? RING;
      const element = svg("g", { class: mark.inside ? look : "beyond", transform: `translate(${mark.x} ${mark.y})` });
      element.append(svg("path", { class: "edge", d }), svg("path", { class: "line", d }));
      return { ...mark, element };
    });
    $("marks").replaceChildren(...this.#marks.map((mark) => mark.element));
    this.#point();
  }

  markAt([x, y]) {
    let nearest = null, reach = Math.max(REACH_M, REACH_PX / this.view.scale);
    for (const mark of this.#marks) {
      const distance = Math.hypot(mark.x - x, mark.y - y);
      if (distance <= reach) [nearest, reach] = [mark, distance];
    }
    return nearest;
  }

  isInside([x, y]) {
    return $("outline").isPointInFill(new DOMPoint(x, y));
  }

  #point() {
    const point = this.pointer, pointed = point && this.markAt(point);
    if (pointed?.id !== this.#fresh) this.#fresh = null;
    for (const mark of this.#marks) {
      mark.element.classList.toggle("pointed", mark === pointed && mark.inside);
      mark.element.classList.toggle("fresh", mark.id === this.#fresh);
    }
    const counts = point && (pointed ? pointed.inside : this.isInside(point));
    $("stage").className = !counts ? "outside" : pointed ? "on-mark" : "on-ground";
    if (point) $("ghost").setAttribute("transform", `translate(${point})`);
  }
}
