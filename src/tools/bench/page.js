// The page of `eaves bench`: the scores, a plot for each sweep, and the comparisons.
"use strict";
(() => {
  const { data, html, svg, show, colour } = page;
  const timing = (item) => item.measurement?.operation_timing_ns;
  const onDevice = (row) => row.item.measurement?.device_timing;
  const time = (ns) => show.seconds(ns === undefined || ns === null ? NaN : ns / 1e9);
  const ratio = (value) => (Number.isFinite(value) ? value.toFixed(3) : "\u2013");
  const assignments = (parameters) =>
    Object.entries(parameters).map(([name, value]) => `${name}=${value}`).join(" ");
  const sampleName = (name, entry) => `@${name} ${assignments(entry.parameters)}`.trim();
  const rows = data.benchmarks.map((row) => ({ ...row, item: data.work_items[row.work_item_index] }));
  const extent = (values) => [
    values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];

  function groupBy(items, key) {
    const groups = new Map();
    for (const item of items) {
      if (!groups.has(key(item))) groups.set(key(item), []);
      groups.get(key(item)).push(item);
    }
    return [...groups];
  }

  // Logarithmic where the values span much.
  function axis(values, label, format) {
    const [low, high] = extent(values), log = low > 0 && high / low > 12;
    return log ? { min: low / 1.3, max: high * 1.3, log, label, show: format }
      : { min: Math.min(low, 0), max: high + Math.abs(high) * 0.08, label, show: format };
  }

  function curves(series, x, y, value, spread) {
    const points = series.flatMap(([, members]) => members).filter((row) => value(row) > 0);
    if (!points.length) return null;
    const places = [...new Set(points.map((row) => row.parameters[x]))];
    const plot = page.plot({
      width: 640, height: 330, left: 74,
      x: { ...axis(places, x, show.exact), ticks: places.length <= 10 && places },
      y: axis(points.flatMap(spread || value), y.label, y.show),
    });
    series.forEach(([name, members], i) => {
      const own = members.filter((row) => value(row) > 0)
        .sort((a, b) => a.parameters[x] - b.parameters[x]);
      const at = (row) => plot.x(row.parameters[x]);
      plot.add(
        svg("polyline", { fill: "none", stroke: colour(i), "stroke-width": 1.5,
          points: own.map((row) => `${at(row)},${plot.y(value(row))}`).join(" ") }),
        own.map((row) => [
          spread && svg("line", { stroke: colour(i), x1: at(row), x2: at(row),
            y1: plot.y(spread(row)[0]), y2: plot.y(spread(row)[1]) }),
          svg("circle", { class: "sample", cx: at(row), cy: plot.y(value(row)), r: 4, fill: colour(i) },
            svg("title", {}, `${name} ${x}=${row.parameters[x]}: ${y.show(value(row))}`.trim()))]));
    });
    return plot.node;
  }

  // Against the parameter with the most values. The others, and the variants, make the series.
  function sweep([name, members]) {
    const scored = members.filter((row) => timing(row.item));
    const variety = (key) => new Set(scored.map((row) => row.parameters[key])).size;
    const [x, ...others] = Object.keys(members[0].parameters).filter((key) => variety(key) > 1)
      .sort((a, b) => variety(b) - variety(a));
    if (x === undefined) return null;
    const series = groupBy(scored, (row) =>
      [row.variant, ...others.map((key) => `${key}=${row.parameters[key]}`)].join(" "));
    const plots = [
      curves(series, x, { label: "time (p50, with min to p90)", show: time },
        (row) => timing(row.item).p50, (row) => [timing(row.item).min, timing(row.item).p90]),
      curves(series, x, { label: "GFLOP/s", show: show.number }, (row) => row.item.measurement.gflops),
    ];
    return page.section(`Sweep of @${name}`,
      html("div", { class: "beside sweep", style: "grid-template-columns: 1fr 1fr" }, plots),
      series.length > 1 && page.legend(series.map(([label], i) => [label, colour(i)])));
  }

  function intervals(comparisons) {
    const span = (each) => each.ratio_interval || [each.ratio_p50, each.ratio_p50];
    const [low, high] = extent([...comparisons.flatMap(span), 0.9, 1.1]);
    const log = high / low > 12, count = comparisons.length;
    const plot = page.plot({
      width: 1200, height: 70 + 28 * count, left: 340,
      x: { min: low / 1.05, max: high * 1.05, log, label: "time, as a multiple of the baseline's" },
      y: { min: 0, max: count, label: "", ticks: [] },
    });
    const paints = { faster: "var(--good)", slower: "var(--bad)", same: colour(0), unclear: colour(7) };
    plot.add(svg("line", { stroke: "var(--ink)", x1: plot.x(1), x2: plot.x(1), y1: plot.y(0), y2: plot.y(count) }));
    comparisons.forEach((each, i) => {
      const y = plot.y(count - i - 0.5), paint = paints[each.verdict];
      const label = `${each.candidate.label} ${assignments(each.parameters)}`.trim();
      plot.add(
        svg("text", { x: 330, y: y + 4, "text-anchor": "end" },
          label.length > 48 ? `\u2026${label.slice(-47)}` : label),
        svg("line", { stroke: paint, "stroke-width": 3, y1: y, y2: y,
          x1: plot.x(span(each)[0]), x2: plot.x(span(each)[1]) }),
        svg("circle", { class: "ratio", cx: plot.x(each.ratio_p50), cy: y, r: 5, fill: paint },
          svg("title", {}, `${label}: ${ratio(each.ratio_p50)}, ${each.verdict}`)));
    });
    return plot.node;
  }

  function comparisons() {
    const timed = data.comparisons.filter((each) => each.ratio_p50 !== null);
    return data.comparisons.length > 0 && page.section("Comparisons",
      timed.length > 0 && intervals(timed),
      page.table({ rows: data.comparisons, columns: [
        { title: "Benchmark", value: (each) => sampleName(each.benchmark, each) },
        { title: "Baseline", value: (each) => each.baseline.label },
        { title: "Candidate", value: (each) => each.candidate.label },
        { title: "Time ratio", value: (each) => each.ratio_p50, show: ratio },
        { title: "99% interval", value: (each) => each.ratio_interval?.map(ratio).join(" to ") },
        ...(timed.some((each) => each.device_ratio_p50)
          ? [{ title: "GPU ratio", value: (each) => each.device_ratio_p50, show: ratio }] : []),
        { title: "Pairs", value: (each) => each.pair_count, show: show.exact },
        { title: "Verdict", value: (each) => each.verdict },
        { title: "Bits", value: (each) => "same_bits" in each && (each.same_bits ? "same" : "differ") },
        { title: "State", value: (each) => each.state },
      ] }).node);
  }

  const scores = () => page.section(data.dry_run ? "Plan" : "Scores", page.table({ rows, columns: [
    { title: "Benchmark", value: (row) => sampleName(row.name, row) },
    { title: "Variant", value: (row) => row.variant },
    { title: "State", value: (row) => row.item.state || "planned" },
    ...["min", "p50", "p90"].map((key) => ({ title: key, value: (row) => timing(row.item)?.[key], show: time })),
    { title: "CPU", value: (row) => row.item.measurement?.cpu_seconds, show: show.seconds },
    { title: "GFLOP/s", value: (row) => row.item.measurement?.gflops, show: show.number },
    { title: "Roof", value: (row) => row.item.measurement?.roof_fraction, show: (share) => page.meter(share) },
    { title: "Dispatches", value: (row) => row.item.physical_dispatches_per_operation, show: show.exact },
    ...(rows.some(onDevice) ? [
      { title: "GPU p50", value: (row) => onDevice(row)?.operation_timing_ns.p50, show: time },
      { title: "GPU roof", value: (row) => onDevice(row)?.roof_fraction, show: (share) => page.meter(share) },
    ] : []),
  ] }).node);

  function notes(title, tone, entries) {
    return entries.length > 0 && page.section(title, entries.map(([entry, text]) =>
      html("p", { class: tone }, html("b", {}, `${sampleName(entry.benchmark, entry)} (${entry.variant})`), " ", text)));
  }

  const { summary, device, compiler } = data, policy = data.work_items[0].policy;
  page.start(`Benchmarks of ${data.model}`, `${device.name}, ${data.started}`,
    page.cards([
      ["Work items", show.exact(summary.work_item_count), `from ${summary.benchmark_count} rows`],
      ["Passed", show.exact(summary.ok_count)],
      ["Failed", show.exact(summary.failed_count)],
      ["Skipped", show.exact(summary.skipped_count)],
      ["Measure", policy.measure, `batches of ${policy.batch_size}`],
    ]),
    notes("Failures", "bad", (data.failures || []).map((each) => [each, each.message])),
    comparisons(),
    groupBy(rows, (row) => row.name).map(sweep),
    scores(),
    notes("Skipped", "faint", data.work_items.filter((item) => item.reason).map((item) => [item, item.reason])),
    notes("Warnings", "warn", data.work_items.flatMap((item) =>
      (item.measurement?.timing_interpretation.warnings || []).map((text) => [item, text]))),
    page.section("The run", page.facts([
      data.command_line.length > 0 && ["Command", data.command_line.join(" ")],
      ["Device", `${device.name}, ${device.isa}, ${device.gpu
        ? `${device.gpu.multiprocessors} multiprocessors` : `${device.threads} threads`}; ${device.system}`],
      ["Compiler", [`Eaves ${compiler.eaves_version}`, compiler.cc_version].filter(Boolean).join("; ")],
      ...data.sources.map((source) => [source.role, `${source.path} (${source.hash})`]),
    ])));
})();
