// Pans and zooms a plane by mouse, wheel and fingers. Both pages use it. The plane's y runs down, like the screen's.

class Viewport {
  static DRAG_PX = 5;

  // `changed` is called when the view moves, and `tapped` with the point of a click that was no drag.
  // While `sharesWheel` says so, the wheel scrolls the page, and zooms only with Ctrl.
  constructor(element, { changed, tapped, maxScale, sharesWheel = () => false }) {
    Object.assign(this, { element, changed, tapped, maxScale });
    Object.assign(this, { x: 0, y: 0, scale: 1, home: [0, 0, 1, 1], isHome: true, pointers: new Map() });
    element.addEventListener("pointerdown", (event) => this.#press(event));
    element.addEventListener("pointermove", (event) => this.#move(event));
    element.addEventListener("pointerup", (event) => this.#release(event));
    element.addEventListener("pointercancel", (event) => this.pointers.delete(event.pointerId));
    const wheel = (event) => {
      if (sharesWheel() && !event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      this.zoom(2 ** Math.max(-0.5, Math.min(0.5, -pixels / 200)), this.#place(event));
    };
    element.addEventListener("wheel", wheel, { passive: false });
    new ResizeObserver(() => (this.isHome ? this.fit() : changed())).observe(element);
  }

  get size() {
    return [this.element.clientWidth, this.element.clientHeight];
  }

  // Show a box, as left, top, right and bottom. By default that is `home`.
  fit(box = this.home) {
    this.scale = Math.min(this.maxScale, this.#scaleFor(box));
    [this.x, this.y] = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
    this.isHome = box === this.home;
    this.changed();
  }

  // `around` is the place on the screen that stays still.
  zoom(factor, around = this.size.map((side) => side / 2)) {
    const before = this.toPlane(around);
    const least = Math.min(this.maxScale, this.#scaleFor(this.home) * 0.7);
    this.scale = Math.max(least, Math.min(this.maxScale, this.scale * factor));
    const after = this.toPlane(around);
    this.#moveTo(this.x + before[0] - after[0], this.y + before[1] - after[1]);
  }

  pan(right, down) {
    this.#moveTo(this.x - right / this.scale, this.y - down / this.scale);
  }

  toPlane([left, top]) {
    const [width, height] = this.size;
    return [this.x + (left - width / 2) / this.scale, this.y + (top - height / 2) / this.scale];
  }

  pointOf(event) {
    return this.toPlane(this.#place(event));
  }

  // Where the plane's origin is on the screen.
  get origin() {
    const [width, height] = this.size;
    return [width / 2 - this.x * this.scale, height / 2 - this.y * this.scale];
  }

  #scaleFor([left, top, right, bottom]) {
    const [width, height] = this.size;
    return Math.min(width / (right - left), height / (bottom - top)) || 1;
  }

  #moveTo(x, y) {
    const [left, top, right, bottom] = this.home;
    [this.x, this.y] = [Math.max(left, Math.min(right, x)), Math.max(top, Math.min(bottom, y))];
    this.isHome = false;
    this.changed();
  }

  #place(event) {
    const box = this.element.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  #press(event) {
    if (event.button !== 0) return;
    this.element.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, this.#place(event));
    this.isDragging = this.pointers.size > 1;
  }

  #move(event) {
    const was = this.pointers.get(event.pointerId);
    if (!was) return;
    const now = this.#place(event);
    const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    this.isDragging ||= apart(was, now) > Viewport.DRAG_PX;
    if (!this.isDragging) return;
    const other = [...this.pointers.values()].find((place) => place !== was);
    this.pointers.set(event.pointerId, now);
    if (other) this.zoom(apart(now, other) / apart(was, other) || 1, other);
    this.pan((now[0] - was[0]) / this.pointers.size, (now[1] - was[1]) / this.pointers.size);
  }

  #release(event) {
    if (this.pointers.delete(event.pointerId) && !this.isDragging) this.tapped(this.pointOf(event));
  }
}
