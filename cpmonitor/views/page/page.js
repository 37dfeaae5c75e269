// Draws what cpmonitor.views describes. Text enters the document only as text nodes, never as HTML.
// A refresh changes only what differs, so the reader's zoom, selection, focus and scroll stay.
"use strict";

const REFRESH_MS = 2000;
const PATIENCE_MS = 10000;
const LEAST_TILE_PX = 160; // with its gap
const TIME_TICK_PX = 110; // of a plot's width, so that times need not be slanted
const NARROW_PLOT_PX = 420;
const NARROW_LEGEND = { x: -0.2, y: 1.01, xanchor: "left", font: { size: 11 } }; // it also takes the left margin
const NARROW_TICK_LETTERS = 10;
const LONG_WORD = /(“?[^\s“”`]{60,})/;
const AXIS = {
  gridcolor: "#edf0f4", linecolor: "#c5ccd6", showline: true, zeroline: false, automargin: true,
  title: { standoff: 8, font: { size: 12.5 } },
};
const TEMPLATE = {
  layout: {
    font: { family: getComputedStyle(document.documentElement).fontFamily, size: 12, color: "#3b4656" },
    margin: { l: 66, r: 12, t: 30, b: 42 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal", bgcolor: "rgba(0,0,0,0)" },
    xaxis: { ...AXIS, showgrid: false, ticks: "outside", tickcolor: AXIS.linecolor, autotickangles: [0, -30, -90] },
    yaxis: AXIS,
  },
};
const CONFIG = {
  displaylogo: false, showTips: false, doubleClick: "autosize", modeBarButtons: [["toImage", "autoScale2d"]],
  toImageButtonOptions: { format: "svg", filename: "cpmonitor" },
};

const byId = (id) => document.getElementById(id);
const percent = (share) => `${100 * share}%`;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// A very long name is cut short, or it would push the figures out of view. A copy of the text still has all of it.
function sentence(text) {
  const parts = text.split(LONG_WORD).map((part) =>
    LONG_WORD.test(part) ? Object.assign(element("span", "long", part), { title: part }) : part);
  return element("p", "", ...parts);
}

function gauge({ gauge: [low, high, target, value], hint }) {
  const made = element("div", "gauge");
  made.title = hint;
  for (const [part, left] of [["band", low], ["target", target], ["value", value]]) {
    if (left === null) continue;
    const mark = made.appendChild(element("i", part));
    mark.style.left = percent(left);
    if (part === "band") mark.style.width = percent(high - low);
  }
  return made;
}

function content(cell) {
  if (typeof cell === "string") return cell;
  return cell.gauge ? gauge(cell) : element("span", cell.level, cell.text);
}

function table({ head, rows, text }) {
  const cell = (tag, value, column) => {
    const made = element(tag, text.includes(column) && "text", content(value));
    made.dataset.head = head[column]; // a narrow screen shows it above each figure
    return made;
  };
  const row = (tag, cells) => {
    const isMarked = cells.some((value) => value.off || value.level === "alarm");
    return element("tr", isMarked && "off", ...cells.map((value, column) => cell(tag, value, column)));
  };
  return element("table", "", row("th", head), ...rows.map((cells) => row("td", cells)));
}

// What the pointer is pressed on. A drag that is under way there must not have its ground replaced.
let pressed = null;
addEventListener("pointerdown", (event) => { pressed = event.button === 0 ? event.target : null; }, true);
for (const ending of ["pointerup", "pointercancel"]) addEventListener(ending, () => { pressed = null; }, true);

function hasSelection(block) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(block, true);
}

// A block with selected text waits as a whole, so that its figures still belong together, and says that it waits.
function fill(block, children, { isUrgent = false } = {}) {
  const old = [...block.childNodes];
  const isSame = (child, i) => child.isEqualNode(old[i] ?? null);
  const hasChanged = children.length !== old.length || !children.every(isSame);
  const mayWait = hasChanged && old.length > 0 && !isUrgent;
  const isHeld = mayWait && hasSelection(block);
  block.toggleAttribute("data-held", isHeld);
  if (isHeld || (mayWait && block.contains(pressed))) return;
  children.forEach((child, i) => {
    if (i >= old.length) block.append(child);
    else if (!isSame(child, i)) old[i].replaceWith(child);
  });
  old.slice(children.length).forEach((child) => child.remove());
}

// Gives `parent` one child for each key, in their order. A child whose key was there before stays untouched.
function keyedChildren(parent, keys, make, discard = () => {}) {
  const kept = new Map();
  for (const child of [...parent.children]) {
    if (keys.includes(child.dataset.key)) {
      kept.set(child.dataset.key, child);
    } else {
      discard(child);
      child.remove();
    }
  }
  return keys.map((key, i) => {
    const child = kept.get(key) ?? make(i);
    child.dataset.key = key;
    if (parent.children[i] !== child) parent.insertBefore(child, parent.children[i] ?? null);
    return child;
  });
}

// Plotly would show Unix milliseconds in the reader's zone, but the page's other times are in UTC.
function writeTimesInUtc({ data, layout }) {
  const utc = (ms) => new Date(ms).toISOString().slice(0, -1);
  for (const trace of data) trace.x = trace.x.map(utc);
  for (const shape of layout.shapes ?? []) Object.assign(shape, { x0: utc(shape.x0), x1: utc(shape.x1) });
  layout.xaxis.range = layout.xaxis.range.map(utc);
}

// The text is escaped for Plotly, so an entity counts as one letter and is never cut.
function shortTick(text) {
  const letters = text.match(/&\w+;|./gsu) ?? [];
  return letters.length > NARROW_TICK_LETTERS ? `${letters.slice(0, NARROW_TICK_LETTERS - 1).join("")}…` : text;
}

// Plotly forgets a zoom when the range that it is given moves, as a time axis does. So each plot keeps its own.
class Plot {
  #zoom = {}; // ranges, by axis
  #figure;
  #isListening = false;

  constructor(box) {
    this.box = box;
    this.resizes = new ResizeObserver(() => this.#isListening && this.#draw());
    this.resizes.observe(box);
    // Plotly would take a swipe for a zoom. A tap still reaches it, as the mouse events that follow.
    box.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  }

  async show(figure) {
    if (this.box.contains(pressed)) return;
    if (figure.layout.xaxis.type === "date") writeTimesInUtc(figure);
    this.#figure = figure;
    const drawn = this.#draw();
    if (!this.#isListening) this.box.on("plotly_relayout", (change) => this.#noteZoom(change));
    this.#isListening = true;
    await drawn;
  }

  discard() {
    this.resizes.disconnect();
    Plotly.purge(this.box);
  }

  #noteZoom(change) {
    if (change["xaxis.autorange"] || change["yaxis.autorange"]) {
      this.#zoom = {};
      this.#draw();
      return;
    }
    for (const axis of ["xaxis", "yaxis"]) {
      const hasMoved = Object.keys(change).some((key) => key.startsWith(`${axis}.range`));
      if (hasMoved) this.#zoom[axis] = [...this.box.layout[axis].range];
    }
  }

  #draw() {
    const { data, layout } = structuredClone(this.#figure); // Plotly writes into what it is given
    for (const [axis, range] of Object.entries(this.#zoom)) Object.assign(layout[axis], { range: [...range], autorange: false });
    if (!data.some((trace) => trace.x.length)) {
      layout.annotations = [{ text: "Nothing to show yet", xref: "paper", yref: "paper", x: 0.5, y: 0.5, showarrow: false }];
      layout.xaxis.visible = false;
      layout.yaxis.visible = false;
    }
    const size = { width: this.box.clientWidth, height: this.box.clientHeight };
    if (layout.xaxis.type === "date") layout.xaxis.nticks = Math.ceil(size.width / TIME_TICK_PX);
    const legend = { uirevision: "kept" }; // a trace that the reader has hidden stays so
    if (size.width < NARROW_PLOT_PX) {
      Object.assign(legend, NARROW_LEGEND);
      for (const axis of [layout.xaxis, layout.yaxis]) axis.ticktext &&= axis.ticktext.map(shortTick);
    }
    return Plotly.react(this.box, data, { ...layout, ...size, legend, template: TEMPLATE }, CONFIG);
  }
}

function newPanel({ title, plot }) {
  const body = element("div", plot ? "plot" : "rows");
  const made = element("article", !plot && "table", element("h2", "", title), element("p"), body);
  if (plot) made.plot = new Plot(body);
  return made;
}

function drawPanels(name, panels) {
  const keys = panels.map((panel) => JSON.stringify([name, panel.title]));
  const articles = keyedChildren(byId("panels"), keys, (i) => newPanel(panels[i]), (old) => old.plot?.discard());
  articles[0]?.classList.toggle("wide", panels.filter((panel) => panel.plot).length % 2 === 1);
  return Promise.all(panels.map((panel, i) => {
    const [, note, body] = articles[i].children;
    fill(note, [new Text(panel.note)]);
    return panel.plot ? articles[i].plot.show(panel.plot) : fill(body, [table(panel.table)]);
  }));
}

function drawMonitors(monitors, shown) {
  const names = monitors.map(({ name }) => name);
  const links = keyedChildren(byId("monitors"), names, (i) => element("a", "", names[i]));
  monitors.forEach(({ name, level, headline }, i) => {
    const href = `#${new URLSearchParams({ name })}`;
    Object.assign(links[i], { href, className: level, title: `${name}: ${headline}`, ariaCurrent: name === shown ? "page" : null });
  });
}

// As few rows as fit, and those about equally full, so that no tile is left on a row of its own.
function balanceTiles() {
  const tiles = byId("tiles");
  const mostInRow = Math.max(1, Math.floor(tiles.clientWidth / LEAST_TILE_PX));
  const rows = Math.ceil(tiles.children.length / mostInRow);
  tiles.style.setProperty("--columns", Math.ceil(tiles.children.length / rows) || 1);
}

function warn(warnings) {
  fill(byId("warnings"), warnings.map((warning) => element("p", "", warning)), { isUrgent: true });
}

function verdictWithoutView(monitors, asked) {
  if (!monitors.length) return { level: "waiting", headline: "Starting", reasons: ["The daemon is not ready yet."] };
  const reason = `This daemon has no monitor named “${asked}”. Choose one from the bar above.`;
  return { level: "unknown", headline: "No such monitor", reasons: [reason] };
}

let nameShown;
let findingsShown;
async function draw({ monitors = [], warnings = [], view }, source, asked) {
  const { level, headline, reasons, findings } = view?.verdict ?? verdictWithoutView(monitors, asked);
  const findingsNow = JSON.stringify([level, headline, findings]);
  const isOtherMonitor = view?.name !== nameShown;
  const isNews = isOtherMonitor || findingsNow !== findingsShown; // which no selection may hide
  nameShown = view?.name;
  findingsShown = findingsNow;

  document.title = view ? `${view.name}: ${headline}` : headline;
  byId("source").textContent = source;
  warn(warnings);
  drawMonitors(monitors, view?.name);
  byId("verdict").className = level;
  const about = element("small", "", view ? `${view.name} · ${view.about}` : "");
  fill(byId("verdict"), [element("h1", "", headline), about, ...reasons.map(sentence)], { isUrgent: isNews });
  const tiles = (view?.tiles ?? []).map(([label, value, remark]) =>
    element("div", "", element("span", "", label), element("b", "", value), element("span", "", remark)));
  fill(byId("tiles"), tiles, { isUrgent: isOtherMonitor });
  balanceTiles();
  const remarks = (view?.remarks ?? []).map(([title, text]) => element("p", "", element("b", "", title), text));
  fill(byId("remarks"), remarks, { isUrgent: isOtherMonitor });
  await drawPanels(view?.name, view?.panels ?? []);
}

async function statusOf(name) {
  try {
    const reply = await fetch(`status/${encodeURIComponent(name)}.json`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!reply.ok) throw new Error(reply.statusText);
    return await reply.json();
  } catch (error) {
    document.body.classList.add("stale");
    document.title = "No answer from the daemon";
    warn([`The daemon does not answer (${error.message}). The figures below are old.`]);
    return null;
  }
}

let timer;
async function refresh() {
  const asked = location.hash;
  const name = new URLSearchParams(asked.slice(1)).get("name") ?? "";
  try {
    const status = await statusOf(name);
    if (status && asked === location.hash) {
      document.body.classList.remove("stale");
      await draw(status, `updated ${new Date().toISOString().slice(11, 19)} UTC`, name);
    }
  } finally {
    clearTimeout(timer);
    timer = setTimeout(refresh, REFRESH_MS);
  }
}

addEventListener("resize", balanceTiles);
const report = JSON.parse(byId("data").textContent);
if (report) {
  document.body.classList.add("report");
  draw(report, report.source);
} else {
  addEventListener("hashchange", refresh);
  refresh();
}
