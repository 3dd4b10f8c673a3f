const figures = new Map([...document.querySelectorAll(".plot")].map(plot => [plot, plot.firstElementChild.textContent]));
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

// A chart keeps the width at which it was drawn, so for paper the page takes the paper's width and redraws them.
let folded = [];
function layOut(forPaper) {
  if (document.body.classList.contains("paper") === forPaper) return;
  document.body.classList.toggle("paper", forPaper);
  if (forPaper) folded = [...document.querySelectorAll("details:not([open]):not(.screen)")];
  for (const details of folded) details.open = forPaper;
  figures.forEach(draw);  // afresh, since a resize is animated and the printer does not wait
}
addEventListener("beforeprint", () => layOut(true));
addEventListener("afterprint", () => layOut(false));
matchMedia("print").addEventListener("change", event => layOut(event.matches));

for (const button of document.querySelectorAll("button[data-copy]")) {
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(JSON.parse(button.dataset.copy));
      button.textContent = "Copied";
    } catch {  // a page that is served without HTTPS has no clipboard
      getSelection().selectAllChildren(button.previousElementSibling);
      button.textContent = "Selected: copy it now";
    }
    setTimeout(() => button.textContent = "Copy", 2000);
  });
}

for (const link of document.querySelectorAll("a[data-csv]")) {
  link.href = URL.createObjectURL(new Blob([link.dataset.csv], {type: "text/csv"}));
}

document.getElementById("atom-search")?.addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const atom of document.getElementById("atom-list").children) atom.hidden = !atom.textContent.toLowerCase().includes(wanted);
});
