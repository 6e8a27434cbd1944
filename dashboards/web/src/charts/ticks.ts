import { scaleTime, scaleUtc } from "d3-scale";
import { clock, wallClock } from "../view/time.svelte";
import type { Span } from "./series";

export interface Tick {
  at: number;
  text: string;
}

export function timeTicks(extent: Span, room: number): Tick[] {
  const times = (clock.isUtc ? scaleUtc : scaleTime)()
    .domain(extent.map((time) => time * 1000))
    .ticks(room);
  return times
    .filter((date) => date.getMilliseconds() === 0)
    .map((date) => {
      const time = wallClock(date.getTime() / 1000)
        .slice(11)
        .replace(/:00$/, "");
      return { at: date.getTime() / 1000, text: time === "00:00" ? clock.day.format(date) : time };
    });
}
