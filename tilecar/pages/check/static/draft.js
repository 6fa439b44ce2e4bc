// One plot's marks with the corrections that are not saved yet. Coordinates are metres on the plot's picture.

// Drafts outlive a reload. Each is kept under its plot's id, with the version of the plot that it was made on.
const KEY = "plot ";

export const hasDraft = (id) => sessionStorage.getItem(KEY + id) !== null;

export class Draft {
  constructor(plot) {
    const kept = JSON.parse(sessionStorage.getItem(KEY + plot.id));
    this.plot = plot;
    // Whether someone else has changed the plot since corrections were made here. Those are then dropped.
    this.wasOvertaken = kept !== null && kept.version !== plot.version;
    this.steps = kept && !this.wasOvertaken ? kept.steps : [];
    this.#keep();
  }

  // Each has `kind`, as it is now, and `was`, as the file has it: "car", "lorry", "doubtful" or "none".
  get marks() {
    const marks = new Map(this.plot.marks.map((mark) => [mark.id, { ...mark, was: mark.kind }]));
    for (const step of this.steps) marks.set(step.id, { was: "none", inside: true, ...marks.get(step.id), ...step });
    return [...marks.values()].filter((mark) => mark.kind !== "none" || mark.was !== "none");
  }

  get changes() {
    return this.marks.filter((mark) => mark.kind !== mark.was);
  }

  // What a click does, on a mark or on bare ground.
  toggle(mark, [x, y]) {
    if (!mark) return this.#step({ id: `new ${this.steps.length}`, x, y, kind: "car" });
    if (mark.kind === "doubtful") return this.#step({ id: mark.id, kind: "car" });
    if (mark.kind === "none") return this.#step({ id: mark.id, kind: mark.was });
    return this.#step({ id: mark.id, kind: mark.was === "doubtful" ? "doubtful" : "none" });
  }

  toggleLorry(mark, [x, y]) {
    if (!mark) return this.#step({ id: `new ${this.steps.length}`, x, y, kind: "lorry" });
    return this.#step({ id: mark.id, kind: mark.kind === "lorry" ? "car" : "lorry" });
  }

  undo() {
    this.steps.pop();
    this.#keep();
  }

  discard() {
    this.steps = [];
    this.#keep();
  }

  #step(step) {
    this.steps.push(step);
    this.#keep();
    return step.id;
  }

  #keep() {
    const { id, version } = this.plot;
    if (this.changes.length) sessionStorage.setItem(KEY + id, JSON.stringify({ version, steps: this.steps }));
    else sessionStorage.removeItem(KEY + id);
  }
}
