// Rates and lag over time. The lines stretch with the page; the labels are HTML, so they do not.

import { card, el, empty, fill, svg } from './dom.js';
import { localTime, number, rate, short } from './format.js';

/** A longer silence is drawn as a gap. */
const GAP_MS = 75_000;

/** @typedef {[keyof Figures, string, (value: number) => string]} Series */

/** @param {Point[]} points @param {Figures} now */
export const charts = (points, now) =>
  el(
    'div',
    'pair',
    chart('Messages per second', points, now, [
      ['sent', 'Sent', rate],
      ['delivered', 'Delivered', rate],
    ]),
    chart('Lag', points, now, [['lag', 'Not settled', number]]),
  );

/** @param {string} title @param {Point[]} points @param {Figures} now @param {Series[]} series */
function chart(title, points, now, series) {
  if (points.length < 2)
    return card(
      title,
      el('div', 'chart', empty('No samples yet', 'One is taken every few seconds.')),
    );
  const [first, last] = [points[0], points[points.length - 1]];
  const top = roundUp(Math.max(2, ...points.flatMap((point) => series.map(([key]) => point[key]))));
  /** @param {Point} point */
  const x = (point) => ((point.at_ms - first.at_ms) / (last.at_ms - first.at_ms)) * 100;
  const cursor = svg('path', { class: 'cursor' });
  const lines = series.flatMap(([key]) =>
    runs(points).map((run) => {
      const line = run.map((point) => `${x(point)},${100 - (point[key] / top) * 100}`).join(' ');
      const area = `${x(run[0])},100 ${line} ${x(run[run.length - 1])},100`;
      return svg(
        'g',
        { class: key },
        svg('polygon', { points: area }),
        svg('polyline', { points: line }),
      );
    }),
  );
  const plot = svg(
    'svg',
    { viewBox: '0 0 100 100', preserveAspectRatio: 'none', role: 'img', 'aria-label': title },
    svg('path', { class: 'grid', d: 'M0 0H100M0 50H100M0 100H100' }),
    lines,
    cursor,
  );

  const legend = el('div', 'legend');
  /** @param {Point} [point] The one that is pointed at. */
  const read = (point) => {
    cursor.setAttribute('d', point ? `M${x(point)} 0V100` : '');
    fill(
      legend,
      point && clock(point.at_ms),
      series.map(([key, label, show]) =>
        el('span', key, `${label} `, el('strong', {}, show((point ?? now)[key]))),
      ),
    );
  };
  /** @param {PointerEvent} event */
  const follow = (event) => {
    const { left, width } = plot.getBoundingClientRect();
    /** @param {Point} point */
    const distance = (point) => Math.abs(x(point) - ((event.clientX - left) / width) * 100);
    read(
      points.reduce((nearest, point) => (distance(point) < distance(nearest) ? point : nearest)),
    );
  };
  plot.addEventListener('pointermove', follow);
  // A refresh puts a new chart under a pointer that rests.
  plot.addEventListener('pointerenter', follow);
  plot.addEventListener('pointerleave', () => read());
  read();

  const values = el(
    'div',
    'values',
    [top, top / 2, 0].map((value) => el('span', {}, short(value))),
  );
  const times = el(
    'div',
    'times',
    [first.at_ms, (first.at_ms + last.at_ms) / 2, last.at_ms].map((at) =>
      el('span', {}, clock(at)),
    ),
  );
  return card(title, el('div', 'chart drawn', values, plot, times), legend);
}

/** @param {number} atMs */
const clock = (atMs) => localTime(atMs).slice(11);

/** To a number whose half is round too. @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** @param {Point[]} points */
function runs(points) {
  /** @type {Point[][]} */
  const runs = [];
  points.forEach((point, index) => {
    if (index === 0 || point.at_ms - points[index - 1].at_ms > GAP_MS) runs.push([]);
    runs[runs.length - 1].push(point);
  });
  return runs;
}
