// Unpacks the page's data, starts the map, and makes the tables sortable.

const FOLDED_ROWS = 12; // as in report.css
const byName = new Intl.Collator("en", { numeric: true, sensitivity: "base" }).compare;
const numberIn = (text) => parseFloat(text.replace(/[,≈]/g, "").replace("−", "-"));
const whole = (number) => number.toLocaleString("en");

// `visit` is called with the number of a row that is clicked.
function startTable(section, sheet, visit) {
  const [table, search, more, cut] = ["table", "input", ".more", ".cut"].map((each) => section.querySelector(each));
  const names = sheet[0].cells, headings = [...table.tHead.rows[0].cells], most = Number(table.dataset.shown);
  let order = names.map((_, row) => row);

  function cellOf({ kind, cells }, row) {
    const cell = element("td", "", element("span", cells[row])), number = numberIn(cells[row]);
    if (!Number.isNaN(number)) cell.className = kind;
    if (cell.className === "share") cell.style.setProperty("--share", `${number}%`);
    return cell;
  }

  function show() {
    const wanted = search.value.trim().toLowerCase();
    const found = wanted ? order.filter((row) => names[row].toLowerCase().includes(wanted)) : order;
    const rows = found.slice(0, most).map((row) => {
      const line = element("tr", "", ...sheet.map((column) => cellOf(column, row)));
      line.dataset.row = row;
      line.classList.toggle("unseen", sheet.at(-1).cells[row] === "0%");
      return line;
    });
    table.tBodies[0].replaceChildren(...rows);
    more.hidden = rows.length <= FOLDED_ROWS;
    more.textContent = section.classList.contains("folded") ? `Show ${found.length > most ? most : `all ${rows.length}`}` : "Show fewer";
    const notes = [];
    if (found.length > most) notes.push(`The first ${most} of ${whole(found.length)}. On screen, sort or search for the others.`);
    if (wanted) notes.push(`${whole(found.length)} found for “${search.value.trim()}”.`);
    if (names.length < table.dataset.rows) notes.push(`Of all ${whole(Number(table.dataset.rows))} rows, this page holds the ${whole(names.length)} with the most cars.`);
    cut.textContent = notes.join(" ");
  }

  // What is unknown comes last, either way.
  function sortBy(heading, { kind, cells }) {
    const isRising = heading.ariaSort ? heading.ariaSort === "descending" : kind === "text", sign = isRising ? 1 : -1;
    for (const each of headings) each.ariaSort = null;
    heading.ariaSort = isRising ? "ascending" : "descending";
    const numbers = cells.map(numberIn), isUnknown = (row) => Number.isNaN(numbers[row]);
    const compare = kind === "text"
      ? (a, b) => sign * byName(cells[a], cells[b])
      : (a, b) => isUnknown(a) - isUnknown(b) || sign * (numbers[a] - numbers[b]) || a - b;
    order = order.sort(compare);
    show();
  }

  headings.forEach((heading, number) => heading.addEventListener("click", () => sortBy(heading, sheet[number])));
  table.tBodies[0].addEventListener("click", (event) => {
    const line = event.target.closest("tr");
    if (line && getSelection().isCollapsed) visit(Number(line.dataset.row));
  });
  more.addEventListener("click", () => {
    section.classList.toggle("folded");
    show();
  });
  search.addEventListener("input", show);
  search.hidden = names.length <= FOLDED_ROWS;
  section.classList.toggle("folded", names.length > FOLDED_ROWS);
  show();
}

async function start() {
  const bytes = atob($("packed").textContent), zipped = new Uint8Array(bytes.length);
  for (let i = 0; i < bytes.length; i++) zipped[i] = bytes.charCodeAt(i);
  const unzipped = new Blob([zipped]).stream().pipeThrough(new DecompressionStream("gzip"));
  const { step, layers, tables, sheets } = await new Response(unzipped).json();
  await Promise.all([...$("tiles").children].map((image) => image.complete || image.decode()));
  const map = new ReportMap(layers.map((layer) => new (layer.groups ? DotLayer : ShapeLayer)(layer, step)), sheets);
  document.querySelectorAll(".table").forEach((section, number) => {
    const { sheet, rowOf } = tables[number], layer = map.layers[tables[number].layer];
    const shapesOf = (row) => (rowOf ? rowOf.flatMap((each, shape) => (each === row ? [shape] : [])) : [row]);
    startTable(section, sheets[sheet], (row) => map.visit(layer, layer.groups ? [] : shapesOf(row), sheets[sheet], row));
  });
  map.draw();
  document.body.classList.add("ready");
}

start();
