// Draws what cpmonitor.views describes. Text enters the document only as text nodes, never as HTML.
"use strict";

const REFRESH_MS = 2000;
const PATIENCE_MS = 10000;
const AXIS = {
  gridcolor: "#edf0f4", linecolor: "#c5ccd6", showline: true, zeroline: false, automargin: true,
  title: { standoff: 8, font: { size: 12.5 } },
};
const TEMPLATE = {
  layout: {
    font: { family: getComputedStyle(document.documentElement).fontFamily, size: 12, color: "#3b4656" },
    margin: { l: 66, r: 12, t: 30, b: 42 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
    xaxis: { ...AXIS, showgrid: false, ticks: "outside", tickcolor: AXIS.linecolor, autotickangles: [0, -30, -90] },
    yaxis: AXIS,
  },
};
const CONFIG = {
  responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]],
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
  const row = (tag, cells) => element("tr", cells.some((cell) => cell.off) && "off",
    ...cells.map((cell, i) => element(tag, text.includes(i) && "text", content(cell))));
  return element("table", "", row("th", head), ...rows.map((cells) => row("td", cells)));
}

// Panels stay in place while their titles do, so that a refresh keeps the reader's zoom and scroll.
let panelsShown = "";
function drawPanels(name, panels) {
  const key = JSON.stringify([name, panels.map((panel) => panel.title)]);
  if (key !== panelsShown) {
    document.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
    byId("panels").replaceChildren(...panels.map((panel) => element("article", panel.table && "table",
      element("h2", "", panel.title), element("p"), element("div", panel.plot && "plot"))));
    if (panels.filter((panel) => panel.plot).length % 2) byId("panels").firstChild.className = "wide";
    panelsShown = key;
  }
  return Promise.all(panels.map((panel, i) => {
    const [, note, body] = byId("panels").children[i].children;
    note.textContent = panel.note;
    if (panel.table) return body.replaceChildren(table(panel.table));
    const { data, layout } = panel.plot;
    if (!data.some((trace) => trace.x.length)) {
      layout.annotations = [{ text: "Nothing to show yet", xref: "paper", yref: "paper", x: 0.5, y: 0.5, showarrow: false }];
      layout.xaxis.visible = layout.yaxis.visible = false;
    }
    return Plotly.react(body, data, { ...layout, template: TEMPLATE, uirevision: key }, CONFIG);
  }));
}

function warn(warnings) {
  byId("warnings").replaceChildren(...warnings.map((warning) => element("p", "", warning)));
}

async function draw({ monitors = [], warnings = [], view }, source) {
  byId("source").textContent = source;
  warn(warnings);
  byId("monitors").replaceChildren(...monitors.map(({ name, level, headline }) => {
    const link = Object.assign(element("a", level, name), { href: `#${new URLSearchParams({ name })}`, title: headline });
    if (name === view.name) link.setAttribute("aria-current", "page");
    return link;
  }));
  const { level, headline, reasons } = view?.verdict ?? { level: "waiting", headline: "Starting", reasons: ["The daemon is not ready yet."] };
  document.title = view ? `${view.name}: ${headline}` : headline;
  byId("verdict").className = level;
  byId("verdict").replaceChildren(element("small", "", view?.about ?? ""), element("h1", "", headline),
    ...reasons.map((reason) => element("p", "", reason)));
  byId("tiles").replaceChildren(...(view?.tiles ?? []).map(([label, value, remark]) =>
    element("div", "", element("span", "", label), element("b", "", value), element("span", "", remark))));
  byId("remarks").replaceChildren(...(view?.remarks ?? []).map(([title, text]) =>
    element("p", "", element("b", "", title), text)));
  await drawPanels(view?.name, view?.panels ?? []);
}

let timer;
async function refresh() {
  const asked = location.hash;
  try {
    const name = new URLSearchParams(asked.slice(1)).get("name") ?? "";
    const reply = await fetch(`status/${encodeURIComponent(name)}.json`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!reply.ok) throw new Error(reply.statusText);
    const status = await reply.json();
    if (asked === location.hash) await draw(status, `updated ${new Date().toLocaleTimeString()}`);
    document.body.classList.remove("stale");
  } catch (error) {
    document.body.classList.add("stale");
    document.title = "No answer from the daemon";
    warn([`The daemon does not answer (${error.message}). The figures below are old.`]);
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, REFRESH_MS);
}

const report = JSON.parse(byId("data").textContent);
if (report) {
  document.body.classList.add("report");
  draw(report, report.source);
} else {
  addEventListener("hashchange", refresh);
  refresh();
}
