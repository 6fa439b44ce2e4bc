// The corrected count, and the progress through the plots.

import { hasDraft } from "./draft.js";

const $ = (id) => document.getElementById(id);
const whole = (number) => Math.round(number).toLocaleString("en");

function showEstimate({ estimate, remark }) {
  $("remark").textContent = remark;
  $("range").hidden = !estimate?.counted;
  $("figure").textContent = estimate ? whole(estimate.cars) : "–";
  $("interval").textContent = "";
  if (!estimate) return;
  const { cars, low, high, counted } = estimate;
  $("interval").textContent = low === high ? "Exact: all the ground is checked" : `95% interval: ${whole(low)} to ${whole(high)}`;
  // The scale stays still while the interval is within a quarter of the scan's count, so it is seen to narrow.
  const reach = Math.max(counted / 4, high - counted, counted - low);
  const place = (value) => 50 + (50 * (value - counted)) / reach;
  const [band, dot, tick] = $("range").children;
  Object.assign(band.style, { left: `${place(low)}%`, width: `${place(high) - place(low)}%` });
  dot.style.left = `${place(cars)}%`;
  tick.style.left = "50%";
}

function showPlots(plots, current) {
  const list = $("plots");
  while (list.children.length > plots.length) list.lastChild.remove();
  plots.forEach((plot, index) => {
    const button = list.children[index] ?? list.appendChild(document.createElement("button"));
    const state = hasDraft(plot.id) ? "unsaved" : plot.checked ? "checked" : "waiting";
    Object.assign(button, { textContent: plot.name, className: state, title: `Plot ${plot.name}: ${state}` });
    button.dataset.plot = plot.id;
    const isNewlyOpen = plot.id === current && !button.ariaCurrent;
    button.ariaCurrent = plot.id === current ? "true" : null;
    if (isNewlyOpen) list.scrollTop = button.offsetTop - list.offsetTop - list.clientHeight / 2;
  });
}

export function showSample(sample, current) {
  $("file").textContent = sample.file;
  $("progress").textContent = `${sample.plots.filter((plot) => plot.checked).length} of ${sample.plots.length} plots checked`;
  Object.assign($("add"), { textContent: `Add ${sample.more} plots`, disabled: Boolean(sample.why_no_more) });
  Object.assign($("no-more"), { textContent: sample.why_no_more, hidden: !sample.why_no_more });
  showEstimate(sample);
  showPlots(sample.plots, current);
}
