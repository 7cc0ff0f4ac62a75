// Draws each <figure data-chart> with uPlot. The figure's legend supplies the colours and shows the hovered values.
"use strict";
(() => {
  const plots = new Map();

  const count = (value) => new Intl.NumberFormat("en", { notation: "compact" }).format(value);
  function seconds(value) {
    const [size, unit] = [[3600, "h"], [60, "min"], [1, "s"]].find(([size]) => value >= size) ?? [0.001, "ms"];
    return value ? `${Number((value / size).toPrecision(3))} ${unit}` : "0";
  }

  // Axis steps that read as round numbers in each unit.
  const COUNTS = [...Array(10).keys()].flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
  const SECONDS = [0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200];

  function draw(figure) {
    const area = figure.querySelector(".plot");
    const items = [...figure.querySelectorAll(".legend li")];
    const colour = (item) => getComputedStyle(item.querySelector(".dot")).backgroundColor;
    const ink = () => getComputedStyle(area).color;
    const rule = () => getComputedStyle(area).borderTopColor;
    const chart = () => plots.get(figure).chart;
    const bars = chart().bars;
    const font = `11px ${getComputedStyle(area).fontFamily}`;

    function showValues({ cursor: { idx } }) {
      const open = idx === chart().labels.length - 1 ? ", so far" : "";
      figure.querySelector(".chart-when").textContent = idx == null ? "" : chart().labels[idx] + open;
      items.forEach((item, n) => {
        const value = idx == null ? null : chart().series[n][idx];
        item.querySelector("b").textContent = value == null ? "" : bars ? value.toLocaleString("en") : seconds(value);
      });
    }

    // The last bucket is still filling, so it is veiled lest it read as a drop.
    function veilLastBucket(plot) {
      const left = plot.valToPos(chart().labels.length - 1.5, "x", true);
      plot.ctx.save();
      plot.ctx.globalAlpha = 0.55;
      plot.ctx.fillStyle = getComputedStyle(figure).backgroundColor;
      plot.ctx.fillRect(left, plot.bbox.top, plot.bbox.left + plot.bbox.width - left, plot.bbox.height);
      plot.ctx.restore();
    }

    // A stack is drawn tallest first, each bar over the one before.
    const series = (bars ? items.toReversed() : items).map((item) =>
      bars
        ? { fill: () => colour(item), width: 0, paths: uPlot.paths.bars({ size: [0.75, 24] }), points: { show: false } }
        : { stroke: () => colour(item), width: 1.5, points: { show: true, size: 3, width: 0, fill: () => colour(item) } },
    );
    const axis = { font, stroke: ink, ticks: { show: false } };
    const options = {
      width: area.clientWidth,
      height: area.clientHeight,
      legend: { show: false },
      padding: [8, 14, 0, 0],
      cursor: { y: false, points: { show: !bars }, drag: { x: false } },
      scales: {
        x: { time: false, range: (_, first, last) => [first - 0.5, last + 0.5] },
        y: { range: (_, __, most) => [0, Math.max((most ?? 0) * 1.1, bars ? 4 : 0.01)] },
      },
      axes: [
        {
          ...axis,
          size: 26,
          grid: { show: false },
          splits: (plot) => chart().ticks.map(([n]) => n).filter((_, n) => plot.width > 400 || n % 2 === 0),
          values: (_, splits) => splits.map((n) => new Map(chart().ticks).get(n)),
        },
        {
          ...axis,
          size: bars ? 42 : 54,
          incrs: bars ? COUNTS : SECONDS,
          space: 30,
          grid: { stroke: rule, width: 1 },
          values: (_, splits) => splits.map(bars ? count : seconds),
        },
      ],
      series: [{}, ...series],
      hooks: { setCursor: [showValues], draw: [veilLastBucket] },
    };
    const plot = new uPlot(options, columns(chart()), area);
    new ResizeObserver(() => plot.setSize({ width: area.clientWidth, height: area.clientHeight })).observe(area);
    return plot;
  }

  function columns({ labels, series, bars }) {
    const stacked = (_, top) => labels.map((_, n) => series.slice(0, top + 1).reduce((sum, values) => sum + values[n], 0));
    return [labels.map((_, n) => n), ...(bars ? series.map(stacked).reverse() : series)];
  }

  function refresh() {
    for (const figure of document.querySelectorAll("[data-chart]")) {
      const known = plots.get(figure) ?? plots.set(figure, {}).get(figure);
      known.chart = JSON.parse(figure.dataset.chart);
      if (known.plot) known.plot.setData(columns(known.chart));
      else known.plot = draw(figure);
    }
  }

  document.addEventListener("htmx:afterSettle", refresh);
  document.addEventListener("queueops:theme", refresh);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", refresh);
  refresh();
})();
