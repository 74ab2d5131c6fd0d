"use strict";
const tip = document.getElementById("tip");

function measurement(map, figure) {
  const percent = (figure / map.reference - 1) * 100;
  const side = percent < 0 ? "below" : "above";
  const reference = `${map.judged ? "the healthy" : "this run's near-best"} ${map.reference.toFixed(1)}`;
  return `${figure.toFixed(1)} ${map.unit}, ${Math.abs(percent).toFixed(1)}% ${side} ${reference}`;
}

function details(map, row, column) {
  const size = map.names.length;
  if (row < 0 || column < 0 || column >= size) return [];
  if (row >= size) {
    const total = row === size + 1 && map.totals[column];
    return total ? [total[0], `${total[1].toFixed(1)} GB/s in all`] : [];
  }
  const cell = map.cells[row * size + column];
  if (!cell) return [`${map.names[row]} and ${map.names[column]}`, "Not planned"];
  const [executor, peer] = map.gpus ? [map.gpus[cell[2]], map.gpus[cell[3]]] : [map.names[row], map.names[column]];
  return [
    `${executor} ${map.writes ? "writes to" : "reads from"} ${peer}`,
    cell[0] && measurement(map, cell[0]),
    map.notes[cell[1]],
    map.gpus && "The worst transfer of this cell",
  ].filter(Boolean);
}

for (const grid of document.querySelectorAll(".grid")) {
  const cells = grid.querySelector(".cells");
  const cursor = grid.querySelector(".cursor");
  let map;
  const show = (lines) => {
    tip.textContent = lines.join("\n");
    tip.hidden = !lines.length;
    cursor.setAttribute("visibility", lines.length ? "visible" : "hidden");
  };
  const point = (event) => {
    map ??= JSON.parse(grid.nextElementSibling.textContent);
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(cells.getScreenCTM().inverse());
    const [row, column] = [Math.floor(at.y), Math.floor(at.x)];
    cursor.setAttribute("x", column);
    cursor.setAttribute("y", row);
    show(details(map, row, column));
    const below = event.clientY + 18 + tip.offsetHeight < innerHeight;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${below ? event.clientY + 18 : event.clientY - tip.offsetHeight - 12}px`;
  };
  grid.addEventListener("mousemove", point);
  grid.addEventListener("mouseleave", () => show([]));
}
