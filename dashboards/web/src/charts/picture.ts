// Exports a chart as an SVG or PNG file, with its title and legend.

import { session } from "../api/session.svelte";
import { download } from "../view/download";

const SVG = "http://www.w3.org/2000/svg";
const PAINT = ["fill", "fill-opacity", "stroke", "stroke-width", "stroke-dasharray", "font-size"];
const MARGIN = 16;

function standalone(chart: SVGSVGElement, legend: Element[], title: string): SVGSVGElement {
  const picture = document.createElementNS(SVG, "svg");
  const add = (tag: string, attributes: Record<string, string | number>, text = ""): Element => {
    const element = picture.appendChild(document.createElementNS(SVG, tag));
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
    element.textContent = text;
    return element;
  };
  const surface = getComputedStyle(chart.closest(".surface") ?? document.body);
  const { width, height } = chart.getBoundingClientRect();
  add("rect", { width: "100%", height: "100%", fill: surface.backgroundColor });
  const caption = session.ways?.simulation ? `${title} (simulated data)` : title;
  add("text", { x: MARGIN, y: 26, fill: surface.color, "font-size": 15, "font-weight": 600 }, caption);

  const plot = add("g", { transform: `translate(${MARGIN} 40)` });
  for (const shape of chart.querySelectorAll(":scope > :not(.cursor)")) {
    const [copy, style] = [plot.appendChild(shape.cloneNode(true) as Element), getComputedStyle(shape)];
    for (const name of ["class", "style"]) copy.removeAttribute(name);
    for (const name of PAINT) copy.setAttribute(name, style.getPropertyValue(name));
  }
  let [x, y] = [MARGIN, height + 58];
  for (const entry of legend) {
    const room = entry.getBoundingClientRect().width + 20;
    if (x + room > width) [x, y] = [MARGIN, y + 20];
    add("rect", {
      x,
      y: y - 10,
      width: 10,
      height: 10,
      fill: getComputedStyle(entry.firstElementChild ?? entry).backgroundColor,
    });
    add("text", { x: x + 15, y, fill: surface.color, "font-size": 12 }, entry.textContent.trim());
    x += room;
  }
  picture.setAttribute("width", String(Math.ceil(width) + 2 * MARGIN));
  picture.setAttribute("height", String(y + MARGIN));
  picture.setAttribute("font-family", "Inter, Helvetica, Arial, sans-serif");
  return picture;
}

export async function savePicture(
  chart: SVGSVGElement,
  legend: Element[],
  title: string,
  kind: "svg" | "png",
): Promise<void> {
  const svg = new Blob([new XMLSerializer().serializeToString(standalone(chart, legend, title))], {
    type: "image/svg+xml",
  });
  if (kind === "svg") return download(title, "svg", svg);
  const image = new Image();
  image.src = URL.createObjectURL(svg);
  await image.decode();
  const canvas = new OffscreenCanvas(2 * image.width, 2 * image.height);
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  download(title, "png", await canvas.convertToBlob());
}
