// The size histogram and the address map.

function histogram(sizes, width) {
  const height = 190, top = 16, bottom = height - 22, side = 14;
  const counts = new Map(sizes.map(([bound, count]) => [Math.round(Math.log2(bound)), count]));
  const first = Math.min(...counts.keys()), bars = Math.max(...counts.keys()) - first + 1;
  const step = Math.min((width - 2 * side) / bars, 80), highest = most([...counts.values()]);
  const compact = new Intl.NumberFormat("en-US", {notation: "compact", maximumSignificantDigits: 2});
  const chart = svg("svg", {width, height, role: "img", "aria-label": "Requests by size"},
    svg("line", {class: "grid", x1: 0, x2: width, y1: bottom, y2: bottom}));
  for (let i = 0; i < bars; ++i) {
    const bound = 2 ** (first + i), count = counts.get(first + i) ?? 0;
    const x = side + i * step, tall = count && Math.max(1.5, (bottom - top) * count / highest);
    const label = (y, text) => svg("text", {x: x + step / 2, y, "text-anchor": "middle"}, text);
    const bar = svg("g", {},
      svg("rect", {x, y: 0, width: step, height: bottom, fill: "transparent"}),
      svg("rect", {class: "size", x: x + 1, y: bottom - tall, width: step - 2, height: tall,
                   fill: "var(--live)"}),
      count > 0 && (step >= 24 || count === highest) && label(bottom - tall - 4, compact.format(count)),
      i % Math.ceil(52 / step) === 0 && label(height - 6, roundSize(bound)));
    chart.append(withTip(bar, () => [`up to ${roundSize(bound)}`, [["requests", number(count)]]]));
  }
  return chart;
}

function sizesSection(pool) {
  return pool.sizes.length > 0 && html("section", {},
    html("h2", {}, "Requests by size", html("small", {}, "each bar goes up to its size")),
    drawing(width => histogram(pool.sizes, width)));
}

const STATES = ["live", "pending", "pinned"];

function addressMap(pool, colourOf, width) {
  const {map, tags} = pool.charts;
  const left = 62, pitch = 22, tall = 18, span = width - left - 12;
  const perRow = 2 ** Math.ceil(Math.log2(map.bytes / 14)), rows = Math.ceil(map.bytes / perRow);
  const chart = svg("svg", {width, height: rows * pitch, role: "img", "aria-label": "Address map"});
  const x = at => left + span * at / perRow;
  function strip(at, bytes, attributes) {
    const pieces = [];
    for (let row = Math.floor(at / perRow); row < rows && row * perRow < at + bytes; ++row) {
      const from = Math.max(at - row * perRow, 0), to = Math.min(at + bytes - row * perRow, perRow);
      const wide = x(to) - x(from);
      pieces.push(svg("rect", {x: x(from), y: row * pitch + 2, width: Math.max(wide, 0.6),
                               height: tall, class: wide > 3 ? "block" : ""}));
    }
    return chart.appendChild(svg("g", attributes, pieces));
  }

  const starts = [];
  map.ranges.reduce((at, [, bytes]) => (starts.push(at), at + bytes), 0);
  function address(at) {
    const range = starts.findLastIndex(start => start <= at);
    return ["address", `0x${(map.ranges[range][0] + at - starts[range]).toString(16)}`];
  }
  const cached = (at, bytes) => bytes >= map.bytes / 8192 && withTip(
    strip(at, bytes, {fill: "transparent"}),
    () => [map.whole ? "cached" : "cached, or not listed", [["size", size(bytes)], address(at)]]);

  strip(0, map.bytes, {fill: "var(--cached)"});
  let end = 0;
  for (const run of map.runs) {
    const [at, bytes, used, blocks, state, tag, mixed] = run;
    cached(end, at - end);
    end = at + bytes;
    const attributes = {class: "run", fill: `var(--${colourOf(run)})`,
                        "fill-opacity": Math.max(0.35, used / bytes)};
    withTip(strip(at, bytes, attributes), () => [
      [tagLabel(tags[tag]), mixed && " and others"],
      [[STATES[state], size(used)], ["blocks", number(blocks)], address(at)]]);
  }
  cached(end, map.bytes - end);
  const gaps = starts.slice(1).map(at => `M${x(at % perRow)},${Math.floor(at / perRow) * pitch}v${pitch}`);
  return fill(chart, {}, [svg("path", {class: "gap", d: gaps.join("")}),
    Array.from({length: rows}, (_, row) => svg("text",
      {x: left - 6, y: row * pitch + 15, "text-anchor": "end"}, roundSize(row * perRow)))]);
}

function mapSection(pool, colours) {
  const {map, tags} = pool.charts;
  if (pool.kind === "trace") return null;
  if (!map || map.bytes === 0) {
    return html("section", {}, html("h2", {}, "Address map"), html("p", {class: "faint"},
      map ? "The pool held nothing at its last snapshot." : "The log has no snapshot."));
  }
  const colourOf = run => run[4] ? STATES[run[4]] : colours.get(tags[run[5]]) ?? "others";
  const used = new Set(map.runs.map(colourOf));
  const entries = [...colours, [null, "others"]].map(([name, colour]) =>
    ({colour, label: () => tagLabel(name)}));
  for (const state of STATES.slice(1)) entries.push({colour: state, label: () => state});
  return html("section", {},
    html("h2", {}, "Address map", html("small", {},
      `at ${when(pool, map.t)} (${visible(map.reason)}): ${counted(map.blocks, "block")} in ` +
      `${size(map.bytes)}` + (map.ranges.length > 1 ? "; a bar marks unbacked addresses left out" : ""))),
    drawing(width => addressMap(pool, colourOf, width)),
    legend([...entries.filter(entry => used.has(entry.colour)), {colour: "cached", label: () => "cached"}]));
}
