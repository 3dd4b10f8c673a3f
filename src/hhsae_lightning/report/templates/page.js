const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const dataOf = element => JSON.parse(element.firstElementChild.textContent);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const on = (selector, event, act) => all(selector).forEach(element => element.addEventListener(event, () => act(element)));

// Charts
const figures = new Map(all(".plot").map(plot => [plot, plot.firstElementChild.textContent]));
const HOVER_PIXELS = 12;

// Plotly prefers the smallest marker under the pointer, which in a crowd is a neighbour. This names the nearest.
function hoverNearest(plot, event) {
  let nearest = null, least = HOVER_PIXELS;
  for (const trace of plot.querySelectorAll(".scatterlayer .trace")) {
    for (const point of trace.querySelectorAll(".point")) {
      const box = point.getBoundingClientRect();
      const distance = Math.hypot(box.x + box.width / 2 - event.clientX, box.y + box.height / 2 - event.clientY);
      if (distance <= least) {
        least = distance;
        nearest = {curveNumber: trace.__data__[0].trace.index, pointNumber: point.__data__.i};
      }
    }
  }
  if (nearest) Plotly.Fx.hover(plot, [nearest]);
  else Plotly.Fx.unhover(plot);
}

function draw(figure, plot) {
  const {data, layout} = JSON.parse(figure);
  const isMap = Boolean(layout.meta?.map);
  // A chart that can be dragged takes a finger's swipe away from the page. So only maps zoom, and only by mouse.
  const zooms = isMap && !matchMedia("(any-pointer: coarse)").matches;
  layout.dragmode = zooms && "zoom";
  for (const axis of [layout.xaxis, layout.yaxis]) axis.fixedrange = !zooms;
  const buttons = zooms ? [["toImage", "resetScale2d"]] : [["toImage"]];
  Plotly.newPlot(plot, data, layout, {responsive: true, displaylogo: false, modeBarButtons: buttons});
  if (isMap) {
    plot.on("plotly_beforehover", event => {
      requestAnimationFrame(() => hoverNearest(plot, event));
      return false;
    });
  }
}
// One at a time, so that the text can be read while they are drawn.
figures.forEach((figure, plot) => setTimeout(() => plot.data || draw(figure, plot)));

// A chart keeps the width at which it was drawn, so it is drawn again when its fold opens, and for paper.
const redraw = root => all(".plot", root).forEach(plot => plot.closest("details:not([open])") || draw(figures.get(plot), plot));
on("details", "toggle", redraw);
on("#open-all", "click", () => all("details:not(#atom-list *)").forEach(fold => fold.open = true));
function layOut(forPaper) {
  if (document.body.classList.contains("paper") === forPaper) return;
  document.body.classList.toggle("paper", forPaper);
  const used = all("dfn").filter(term => forPaper && term.checkVisibility());  // paper has no hover
  const meanings = new Map(used.map(term => [term.dataset.meaning, term.textContent]));
  document.getElementById("glossary").replaceChildren(...[...meanings].flatMap(([meaning, term]) => [make("dt", {textContent: term}), make("dd", {textContent: meaning})]));
  redraw(document);  // afresh, since a resize is animated and the printer does not wait
}
addEventListener("beforeprint", () => layOut(true));
addEventListener("afterprint", () => layOut(false));
matchMedia("print").addEventListener("change", event => layOut(event.matches));

// Meanings. A term gets its own where a section or a fold first uses it, and a made column wherever it stands.
const tip = document.getElementById("meaning"), [TERMS, MADE, HEADINGS] = dataOf(tip);
function define(root, meanings, places, scope) {
  const names = Object.keys(meanings).sort((a, b) => b.length - a.length).map(name => name.replace(/\W/g, "\\$&"));
  const pattern = new RegExp(`(?<!\\w)(${names.join("|")})s?(?!\\w)`, "g"), met = new Map(), texts = [];
  for (const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT); names.length && walker.nextNode();) texts.push(walker.currentNode);
  for (const text of texts.filter(text => text.parentElement.matches(places))) {
    const around = text.parentElement.closest(scope), known = met.get(around) ?? met.set(around, new Set()).get(around);
    for (const found of [...text.data.matchAll(pattern)].filter(found => !known.has(found[1]) && known.add(found[1])).reverse()) {
      const word = text.splitText(found.index), term = make("dfn", {tabIndex: 0, textContent: found[0]});
      term.dataset.meaning = meanings[found[1]];
      word.splitText(found[0].length);
      word.replaceWith(term);
    }
  }
}
const defineMade = root => define(root, MADE, "h3, b, code, td, dd, summary, p", "h3, td, dd, summary, p");
defineMade(document.querySelector("main"));
define(document.querySelector("main"), TERMS, "p, th, li, .findings li > :last-child, .lead", "details:not(#atom-list *), main");
for (const event of ["mouseover", "focusin"]) addEventListener(event, ({target}) => {
  if (tip.hidden = !target.dataset?.meaning) return;
  const box = target.getBoundingClientRect();
  tip.lastChild.textContent = target.dataset.meaning;
  tip.style.top = `${scrollY + box.bottom + 4}px`;
  tip.style.left = `${Math.max(8, Math.min(box.left, document.documentElement.clientWidth - 320))}px`;
});

// Rows
function save(name, {columns, data}) {
  const isFormula = text => /^[=+@\t\r-]/.test(text) && !/^[+-][\d.,]*(e[+-]?\d+)?%?$/i.test(text);
  const cell = value => (value ?? "") === "" ? "" : `"${isFormula(value) ? "'" : ""}${String(value).replaceAll('"', '""')}"`;
  const text = [columns, ...data].map(row => row.map(cell).join(",") + "\n").join("");
  make("a", {download: name, href: URL.createObjectURL(new Blob([text], {type: "text/csv"}))}).click();
}
on("[data-save]", "click", button => save(button.dataset.save, dataOf(button.closest(".rows"))));

let lists;
on("#row-search", "input", box => {
  lists ??= all(".rows").map(dataOf).sort((a, b) => b.columns.includes("split") - a.columns.includes("split"));
  const wanted = box.value.trim(), found = document.getElementById("row-found");
  const hits = ({columns, data}) => data.filter(row => String(row[columns.findIndex(name => name === "id" || name === "line")]) === wanted);
  const list = lists.find(list => hits(list).length);
  found.textContent = list || !wanted ? "" : "This page lists no such row. Scoring gives the reasons of any row.";
  for (const row of list ? hits(list).slice(0, 20) : []) {
    const cells = found.appendChild(make("dl", {className: "cells card"}));
    row.forEach((value, place) => value === null || cells.appendChild(make("div", {className: String(value).length > 40 ? "long" : ""}))
      .append(make("dt", {textContent: HEADINGS[list.columns[place]] ?? list.columns[place]}), make("dd", {textContent: value})));
  }
  defineMade(found);
});

// Questions. The browser keeps the answers under a hash of the questions, and so holds no row.
for (const part of all("#questions")) {
  const {columns, data} = dataOf(part), boxes = all("input", part);
  const key = `answers ${[...JSON.stringify(data)].reduce((hash, letter) => Math.imul(hash, 31) + letter.charCodeAt(0) | 0, 0)}`;
  const answers = () => boxes.map(box => box.value.trim());
  function update() {
    const given = answers().filter(Boolean), names = [...new Map(given.map(name => [name.toLowerCase(), name])).values()];
    all(".names", part).forEach((place, row) => place.replaceChildren(...names.map(name =>
      make("button", {type: "button", textContent: name, onclick() { boxes[row].value = name; keep(); }}))));
    document.getElementById("answered").textContent = `${given.length} of ${boxes.length} are answered.`;
  }
  function keep() {
    update();
    localStorage.setItem(key, JSON.stringify(answers()));
  }
  part.addEventListener("input", keep);
  on("#save-answers", "click", () => save(part.dataset.file, {columns, data: data.map((row, place) => row.with(-1, answers()[place]))}));
  setTimeout(() => {  // apart, since a browser that keeps nothing throws here
    JSON.parse(localStorage.getItem(key))?.forEach((answer, row) => boxes[row].value = answer);
    update();
  });
}

on("[data-copy]", "click", async button => {
  try {
    await navigator.clipboard.writeText(JSON.parse(button.dataset.copy));
    button.textContent = "Copied";
  } catch {  // a page that is served without HTTPS has no clipboard
    getSelection().selectAllChildren(button.previousElementSibling);
    button.textContent = "Selected: copy it now";
  }
  setTimeout(() => button.textContent = "Copy", 2000);
});

// Atoms. A number finds that atom. Words find those whose name or rows have them all, and names come first.
let searched;
on("#atom-search", "input", box => {
  const ownText = part => [...part.childNodes].filter(node => !node.matches?.(".aside")).map(node => node.textContent).join("").toLowerCase();
  searched ??= all("#atom-list > *").map(atom => [atom, all("summary, li, td", atom).map(ownText)]);
  const words = box.value.toLowerCase().replace(/^\s*atom\s*(?=\d)/, "").split(/[\s,"]+/).filter(Boolean);
  const numbered = searched.find(([atom]) => atom.querySelector("b").textContent === words.join(" "))?.[0];
  const has = text => words.every(word => text.includes(word));
  for (const [atom, texts] of searched) {
    atom.hidden = numbered ? atom !== numbered : !has(texts.join(" "));
    atom.style.order = has(texts[0]) ? 0 : 1;
  }
  const count = searched.filter(([atom]) => !atom.hidden).length;
  document.getElementById("atoms-found").textContent = !words.length ? "" : count ? `${count} of ${searched.length} match.` : "No atom matches.";
});

// A link to a module, a motif or an atom opens it, and the folds around it.
function openLinked(hash) {
  const target = document.getElementById(hash.slice(1));
  for (let fold = target; fold; fold = fold.parentElement.closest("details")) Object.assign(fold, {open: true, hidden: false});
  target?.scrollIntoView();
}
addEventListener("click", ({target}) => target.matches("a[href^='#']") && openLinked(target.hash));
openLinked(location.hash);

const way = location.hash.match(/^#back=(.*\.html)$/);  // from the dashboard that was opened
for (const link of way ? all("#back") : []) Object.assign(link, {href: `./${way[1]}`, hidden: false});
