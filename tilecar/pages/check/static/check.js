// The checking page: what keys and clicks do, and the talk with the server.

import { Draft, hasDraft } from "./draft.js";
import { showSample } from "./sidebar.js";
import { Stage } from "./stage.js";

const $ = (id) => document.getElementById(id);
const POLL_MS = 2000, NOTICE_MS = 4000, PLOTS_AHEAD = 2, PICTURES_KEPT = 8;
const GONE = "tilecar check has stopped, so nothing more can be saved. Every finished plot is in the file. " +
  "Run it again to go on.";
const OVERTAKEN = "This plot was changed in QGIS or another tab, so your corrections to it were not saved. " +
  "Here it is as it now stands.";

let sample = null; // the list of plots, and the estimate
let current = null; // the id of the plot that is open
let draft = null; // its marks, if it could be shown
let isStopped = false;
const pictures = new Map();
const stage = new Stage((point) => edit(point, isOn("lorry")));

async function ask(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => null);
  if (!response || response.status === 403) throw new Error(GONE);
  const answer = await response.json();
  if (answer.error) throw new Error(answer.error);
  return answer;
}

let noticeTimer;
function notice(text, { stays = false } = {}) {
  clearTimeout(noticeTimer);
  Object.assign($("notice"), { textContent: text, hidden: !text, className: stays ? "alarm" : "" });
  if (text && !stays) noticeTimer = setTimeout(() => notice(""), NOTICE_MS);
}

function curtain(heading, text) {
  $("curtain").hidden = !heading;
  [$("curtain").firstElementChild.textContent, $("curtain").lastElementChild.textContent] = [heading, text];
}

// One thing happens at a time. What is pressed meanwhile is dropped, so that no plot is finished unseen.
const isBusy = () => document.body.ariaBusy === "true";
async function act(action) {
  if (isBusy() || isStopped) return;
  document.body.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    notice(error.message, { stays: true });
  }
  document.body.ariaBusy = "false";
  show();
}

const isOn = (id) => $(id).ariaPressed === "true";
function turn(id, on = !isOn(id)) {
  $(id).ariaPressed = String(on);
  $("frame").classList.toggle("hidden-marks", isOn("hide"));
  $("frame").classList.toggle("brightened", isOn("brighten"));
}

const indexOfCurrent = () => sample.plots.findIndex((plot) => plot.id === current);

// The plots that still need work, from the open one onwards.
function waiting() {
  const start = indexOfCurrent() + 1;
  const inTurn = [...sample.plots.slice(start), ...sample.plots.slice(0, start)];
  return inTurn.filter((plot) => !plot.checked || hasDraft(plot.id));
}

function show(fresh) {
  if (!sample) return;
  const index = indexOfCurrent(), plot = sample.plots[index];
  const marks = draft?.marks ?? [], counted = (kind) => marks.filter((mark) => mark.inside && mark.kind === kind).length;
  const some = (count, one, many) => `${count} ${count === 1 ? one : many}`;
  const tally = [some(counted("car"), "car", "cars")];
  if (counted("lorry")) tally.push(some(counted("lorry"), "lorry", "lorries"));
  if (counted("doubtful")) tally.push(`${counted("doubtful")} doubtful`);
  const isChanged = draft?.changes.length > 0;
  $("heading").textContent = plot ? `Plot ${plot.name}` : "All plots";
  $("badge").textContent = isChanged ? "Not saved yet" : plot?.checked ? "Checked" : "";
  $("badge").className = isChanged ? "unsaved" : "";
  $("tally").textContent = draft ? tally.join(" · ") : "";
  for (const id of ["finish", "lorry", "hide", "brighten"]) $(id).disabled = !draft;
  $("undo").disabled = !draft?.steps.length;
  $("back").disabled = index === 0;
  $("skip").disabled = !plot || index === sample.plots.length - 1;
  stage.showMarks(marks, fresh);
  showSample(sample, current);
  if (current === null) curtain("Every plot is checked", `It is all saved. Add plots to narrow the interval, or go on with\n\n${sample.next}`);
}

// Return a plot with its picture, which is kept for a while.
async function load(id) {
  const plot = await ask(`plots/${id}`);
  if (!pictures.has(plot.picture)) {
    const image = Object.assign(new Image(), { src: plot.picture, alt: "" });
    pictures.set(plot.picture, image.decode().then(() => image));
    if (pictures.size > PICTURES_KEPT) pictures.delete(pictures.keys().next().value);
  }
  try {
    return [plot, await pictures.get(plot.picture)];
  } catch {
    pictures.delete(plot.picture);
    throw new Error("Its picture did not arrive. Choose the plot again.");
  }
}

// A failure is told when that plot is opened.
const loadAhead = () => waiting().slice(0, PLOTS_AHEAD).forEach((plot) => load(plot.id).catch(() => {}));
const oncePainted = (action) => requestAnimationFrame(() => setTimeout(action));

async function open(id) {
  const slow = setTimeout(() => curtain("Fetching the imagery…", ""), 400);
  try {
    const [plot, image] = id === null ? [] : await load(id);
    notice("");
    if (plot && plot.picture !== draft?.plot.picture) stage.showPlot(plot, image);
    draft = plot ? new Draft(plot) : null;
    if (draft?.wasOvertaken) notice(OVERTAKEN, { stays: true });
    curtain("");
  } catch (error) {
    draft = null;
    curtain("This plot cannot be shown", error.message);
  }
  clearTimeout(slow);
  current = id;
  history.replaceState(null, "", id === null ? location.pathname : `#${id}`);
  turn("hide", false);
  turn("lorry", false);
  oncePainted(loadAhead);
}

const openNext = () => open(waiting()[0]?.id ?? null);

async function step(by) {
  const plot = sample.plots[(current === null ? sample.plots.length : indexOfCurrent()) + by];
  if (plot) await open(plot.id);
}

function edit(point, asLorry) {
  if (!draft || isBusy() || isStopped) return;
  if (isOn("hide")) return turn("hide", false); // or a click might remove a mark that cannot be seen
  const mark = stage.markAt(point);
  if (!(mark ? mark.inside : stage.isInside(point))) return notice("That is outside the plot, so it does not count.");
  notice("");
  turn("lorry", false);
  show(asLorry ? draft.toggleLorry(mark, point) : draft.toggle(mark, point));
}

function undo() {
  if (!draft || isBusy()) return;
  if (!draft.steps.length) return notice("There is nothing to undo in this plot. Press ← to go back to the last one.");
  draft.undo();
  show();
}

let saves = 0;
async function finish() {
  if (!draft) return;
  const { id, version } = draft.plot;
  const changes = draft.changes.map(({ id, x, y, kind }) => ({ id, x, y, kind }));
  const { saved } = await ask(`plots/${id}`, { version, changes });
  if (!saved) {
    await open(id);
    return notice(changes.length ? OVERTAKEN : "This plot was changed in QGIS or another tab. Look at it again.", { stays: true });
  }
  saves += 1;
  draft.discard();
  for (const plot of sample.plots) plot.checked ||= plot.id === id;
  $("estimate").classList.add("stale");
  await openNext();
  oncePainted(refresh);
}

async function addPlots() {
  notice("Drawing more plots…");
  await ask("more", {});
  saves += 1;
  sample = await ask("sample");
  notice("");
  if (current === null) await openNext();
}

async function stop() {
  if (sample.plots.some((plot) => hasDraft(plot.id)) && !confirm("Some corrections are not saved yet. Stop anyway?")) return;
  await ask("stop", {});
  [isStopped, draft] = [true, null];
  show();
  current = undefined;
  curtain("You can close this tab", `Every finished plot is in ${sample.file}. Go on with\n\n${sample.next}`);
}

// Follow the file, which QGIS or another tab may be changing.
let trouble = null;
async function refresh() {
  if (isStopped) return;
  try {
    const before = saves, now = await ask("sample");
    if (trouble === $("notice").textContent) notice("");
    if (saves !== before || isStopped || now.revision === sample.revision) return;
    sample = now;
    $("estimate").classList.remove("stale");
    showSample(sample, current);
    if (current === null && waiting().length) return act(openNext);
    const seen = draft;
    if (!seen || (await ask(`plots/${seen.plot.id}`)).version === seen.plot.version || seen !== draft) return;
    await act(async () => {
      await open(current);
      if (!draft?.wasOvertaken) notice("This plot was changed in QGIS or another tab. Here it is as it now stands.");
    });
  } catch (error) {
    if (!isStopped) notice((trouble = error.message), { stays: true });
  }
}

const zoom = (factor) => () => stage.view.zoom(factor);
const BUTTONS = {
  finish: () => act(finish),
  back: () => act(() => step(-1)),
  skip: () => act(() => step(1)),
  add: () => act(addPlots),
  close: () => act(stop),
  undo,
  lorry: () => turn("lorry"),
  hide: () => turn("hide"),
  brighten: () => turn("brighten"),
  "zoom-in": zoom(1.5),
  "zoom-out": zoom(1 / 1.5),
  "zoom-fit": () => stage.view.fit(),
};
const KEYS = {
  enter: BUTTONS.finish, " ": BUTTONS.finish, arrowleft: BUTTONS.back, arrowright: BUTTONS.skip,
  z: undo, h: BUTTONS.hide, b: BUTTONS.brighten,
  l: () => (stage.pointer ? edit(stage.pointer, true) : turn("lorry")),
  "+": BUTTONS["zoom-in"], "=": BUTTONS["zoom-in"], "-": BUTTONS["zoom-out"], 0: BUTTONS["zoom-fit"],
};

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  if (event.detail) button.blur(); // after a click with the mouse, Enter finishes the plot and does not press it again
  if (button.dataset.plot) act(() => open(Number(button.dataset.plot)));
  else BUTTONS[button.id]();
});

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  const pressesButton = event.target.closest("button") && KEYS[key] === BUTTONS.finish;
  if (!KEYS[key] || isBrowsers || pressesButton) return;
  event.preventDefault();
  if (!event.repeat) KEYS[key](); // a key that is held must not finish plot after plot
});

await act(async () => {
  sample = await ask("sample");
  document.title = `Check ${sample.file}`;
  const asked = sample.plots.find((plot) => `#${plot.id}` === location.hash);
  await (asked ? open(asked.id) : openNext());
});
setInterval(() => sample && !document.hidden && !isBusy() && refresh(), POLL_MS);
addEventListener("focus", () => sample && refresh());
