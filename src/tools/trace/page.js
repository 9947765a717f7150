// The page of `eaves trace`: hotspots, memory latency, bandwidth and sharing. In the page of
// `eaves profile`, the same follows the roofline.
"use strict";
(() => {
  const { html, svg, show, colour, section, table } = page;
  const data = page.data.trace ?? page.data;
  const sourceNames = {
    l1: "L1", l2: "L2", peer: "Peer cache", last_level: "Last level", dram: "DRAM",
    remote: "Remote", fill_buffer: "Fill buffer", device: "Device", unknown: "Unknown",
  };
  const sourceColour = (row) => colour(Object.keys(sourceNames).indexOf(row.source));
  const note = (text) => html("p", { class: "faint" }, text);
  const noAccesses = () =>
    note("No sample is of a load or a store. Those need Arm SPE, or perf mem record.");
  const rate = (value) => (Number.isFinite(value) ? show.bytes(1e9 * value) + "/s" : "\u2013");
  const leaf = (path) => path && path.slice(path.lastIndexOf("/") + 1);
  const words = (title, value) => ({ title, value });
  const count = (title, key, help) => ({ title, value: (row) => row[key], show: show.exact, help });
  const cycles = (title, value, help) => ({ title, value, show: show.number, help });
  const share = { title: "Share", value: (row) => row.share, show: (value) => page.meter(value) };

  const nodeOf = (row) => row.node ?? row.possible_nodes?.join(" or ");
  const dataOf = (row) => row.tensor ?? row.possible_tensors?.join(" or ") ?? row.variable;
  const names = {
    node: words("Node", nodeOf),
    code: words("Function", (row) => (nodeOf(row) ? `${nodeOf(row)} (${row.function ?? "unknown"})`
      : row.function ?? "[unknown]")),
    file: words("File", (row) => leaf(row.object)),
    line: words("Line", (row) => row.file && `${leaf(row.file)}:${row.line}`),
    pc: words("Instruction", (row) => row.pc),
    thread: words("Thread", (row) => `${row.tid ?? "[unknown]"} ${row.thread ?? ""}`),
  };

  function hotspots() {
    const { total } = data;
    const measures = [share, count("Samples", "samples")];
    if (total.loads + total.stores + total.branches + total.others)
      measures.push(count("Loads", "loads"), count("Stores", "stores"), count("Branches", "branches"),
        count("Other", "others"), count("L1 misses", "l1_misses"), count("LLC misses", "llc_misses"),
        count("TLB misses", "tlb_misses"), count("Mispredicted", "mispredictions"));
    if (total.mean_latency !== null)
      measures.push(cycles("Cycles", (row) => row.mean_latency, "The mean latency"));
    const views = [
      ["Node", data.nodes, [names.node, words("Kernels", (row) => row.kernels.join(", "))]],
      ["Tensor", data.tensors, [words("Tensor", dataOf), words("Kind", (row) => row.tensor_kind)]],
      ["Function", data.hotspots, [names.code, names.file]],
      ["Line", data.lines, [names.line, names.code]],
      ["Instruction", data.instructions, [names.pc, names.line, names.code]],
      ["Thread", data.threads, [names.thread, words("Process", (row) => row.pid)]],
    ].filter(([, rows]) => rows.length);
    if (!views.length) return note("There are no samples.");
    const holder = html("div", { id: "hotspots" });
    const buttons = views.map(([title], i) =>
      html("button", { class: "view", click: () => choose(i) }, title));
    function choose(chosen) {
      const [, rows, columns] = views[chosen];
      buttons.forEach((button, i) => (button.disabled = i === chosen));
      holder.replaceChildren(table({ columns: [...columns, ...measures], rows, sort: "Samples" }).node);
    }
    choose(0);
    return [html("p", {}, "By ", buttons.map((button) => [button, " "])), holder];
  }

  // Each source's bars add up to 100%, so that a rare source is as easy to read as a common one.
  function distributions(rows, part) {
    rows = rows.filter((row) => row[part]);
    const bars = rows.flatMap((row) => row[part].histogram.map(
      (bar) => ({ ...bar, row, share: bar.samples / row[part].samples })));
    const chart = page.plot({
      x: { min: Math.max(0.7, Math.min(...bars.map((bar) => bar.min))), log: true, label: "cycles",
           ticks: [...new Set(bars.map((bar) => bar.min).filter(Boolean))],
           max: Math.max(10, ...bars.map((bar) => 1.2 * (bar.max + 1))) },
      y: { min: 0, max: Math.max(...bars.map((bar) => bar.share)), label: "share of the source's loads",
           show: show.percent },
      width: 1200, height: 260,
    });
    // The sources stand side by side in each range. Zero is drawn left of one.
    const x = (value) => chart.x(Math.max(value, 0.7));
    const width = (bar) => (x(bar.max + 1) - x(bar.min) - 2) / rows.length;
    chart.add(bars.map((bar) => svg("rect", {
      x: x(bar.min) + width(bar) * rows.indexOf(bar.row), width: width(bar), y: chart.y(bar.share),
      height: chart.y(0) - chart.y(bar.share), fill: sourceColour(bar.row),
    }, svg("title", {},
      `${sourceNames[bar.row.source]}: ${show.exact(bar.samples)} loads of ${bar.min} to ${bar.max} cycles`))));
    return [chart.node, page.legend(rows.map((row) => [sourceNames[row.source], sourceColour(row)]))];
  }

  function latency() {
    const rows = data.data_sources;
    if (!rows.length) return data.total.stores ? note("No sample is of a load.") : noAccesses();
    const parts = ["latency", "issue", "translation", "execution"].filter(
      (part) => rows.some((row) => row[part]));
    const holder = html("div", { id: "latency" });
    const draw = (part) => holder.replaceChildren(...distributions(rows, part));
    if (parts.length) draw(parts[0]);
    const mean = (title, part, help) => cycles(title, (row) => row[part]?.mean, help);
    return [
      table({ rows, columns: [
        words("Source", (row) => sourceNames[row.source]), share, count("Loads", "samples"),
        ...["p50", "p90", "p99", "max"].map((key) => cycles(key, (row) => row.latency?.[key])),
        mean("Mean", "latency", "Cycles from dispatch to completion"),
        mean("Issue", "issue", "The mean wait for operands and for a free unit"),
        mean("Translation", "translation", "The mean time to translate the address"),
        mean("Execution", "execution", "The rest: the access itself"),
        count("TLB misses", "tlb_misses"),
      ] }).node,
      parts.length > 1 && html("p", {}, html("label", {}, "Distribution of ",
        html("select", { change: (event) => draw(event.target.value) },
          parts.map((part) => html("option", {}, part))))),
      holder,
    ];
  }

  function timeline(bins) {
    const start = bins[0].start_time, end = (bin) => bin.start_time - start + bin.duration;
    const series = [["Read", "read_GBps"], ["Written", "write_GBps"]];
    const chart = page.plot({
      x: { min: 0, max: end(bins.at(-1)), label: `time since ${start.toFixed(6)}`, show: show.seconds },
      y: { min: 0, max: Math.max(...bins.flatMap((bin) => series.map(([, key]) => bin[key]))),
           label: "estimated GB/s" },
      height: 260,
    });
    chart.add(series.map(([, key], i) => svg("polyline", {
      fill: "none", stroke: colour(i), "stroke-width": 2,
      points: bins.flatMap((bin) => [bin.start_time - start, end(bin)].map(
        (time) => `${chart.x(time)},${chart.y(bin[key])}`)).join(" "),
    })));
    return html("div", {}, chart.node, page.legend(series.map(([label], i) => [label, colour(i)])));
  }

  function bandwidth() {
    const estimate = data.bandwidth;
    if (!estimate.samples) return noAccesses();
    if (estimate.unavailable) return note(`There is no estimate: ${estimate.unavailable}.`);
    return [
      html("p", {}, `About ${rate(estimate.read_GBps)} read and ${rate(estimate.write_GBps)} written.`),
      note(estimate.assumption),
      html("div", { class: "beside" }, estimate.timeline.length > 0 && timeline(estimate.timeline),
        table({ rows: estimate.sources, columns: [
          words("Source", (row) => sourceNames[row.source]),
          { title: "Read", value: (row) => row.read_GBps, show: rate },
          { title: "As whole lines", value: (row) => row.line_GBps, show: rate,
            help: "If each of these loads brings in a line" },
        ] }).node),
    ];
  }

  // A row for each thread, and a mark at each offset that it uses.
  function lineMap(line) {
    const threads = [...new Set(line.accesses.map(names.thread.value))];
    const left = 170, cell = 1020 / data.sharing.line_size;
    return [
      svg("svg", { viewBox: `0 0 1200 ${22 * threads.length + 2}`, role: "img",
                   "aria-label": "The offsets that each thread uses" },
        threads.map((thread, i) => [
          svg("text", { x: left - 8, y: 22 * i + 15, "text-anchor": "end" }, thread),
          svg("rect", { x: left, y: 22 * i + 2, width: 1020, height: 18, fill: "var(--rule)" })]),
        [...line.accesses].sort((a, b) => a.stores - b.stores).map((access) => svg("rect", {
          x: left + cell * access.offset, y: 22 * threads.indexOf(names.thread.value(access)) + 2,
          width: Math.max(cell, 3), height: 18, fill: colour(access.stores ? 1 : 0),
        }, svg("title", {}, `offset ${access.offset}`)))),
      page.legend([["Loads", colour(0)], ["Stores", colour(1)]]),
    ];
  }

  function sharing() {
    if (!data.bandwidth.samples) return noAccesses();
    const { contended_lines, read_only_lines, one_sided_lines } = data.sharing;
    const summary = note(`Contended lines: ${show.exact(contended_lines)}. Shared but only read: ` +
      `${show.exact(read_only_lines)}. With only one thread sampled: ${show.exact(one_sided_lines)}.`);
    if (!data.shared_lines.length) return summary;
    const list = (title, key) => words(title, (row) => row[key].join(", "));
    const traffic = [
      count("Loads", "loads"), count("From a peer", "peer_loads", "Loads that another core's cache served"),
      count("Remote", "remote_peer_loads"), count("Stores", "stores"),
      cycles("Cycles", (row) => row.mean_latency, "The mean latency of the loads"),
    ];
    const detail = html("div", { id: "accesses" });
    const lines = table({ rows: data.shared_lines, onChoose: choose, columns: [
      words("Address", (row) => row.address), words("Kind", (row) => row.kind.replace("_", " ")),
      words("Data", (row) => [...new Set(row.accesses.map(dataOf).filter(Boolean))].join(", ")),
      list("Offsets", "offsets"), list("Threads", "threads"), list("NUMA nodes", "numa_nodes"),
      words("Memory node", (row) => row.memory_node), ...traffic,
    ] });
    function choose(line) {
      lines.choose(line);
      detail.replaceChildren(html("div", {}, html("h3", {}, "Accesses to the chosen line"), lineMap(line),
        table({ rows: line.accesses, columns: [
          count("Offset", "offset"), words("Data", dataOf), names.thread, list("CPUs", "cpus"),
          list("NUMA nodes", "numa_nodes"), ...traffic, names.pc, names.line, names.code,
        ] }).node,
        line.unlisted_accesses > 0 && note(`And ${show.exact(line.unlisted_accesses)} more.`)));
    }
    choose(data.shared_lines[0]);
    return [summary, html("div", { id: "lines" }, lines.node), detail];
  }

  const { recording } = data;
  const events = recording.events.filter((event) => event.samples).map((event) => event.name);
  const follow = (title, subtitle, ...parts) => document.querySelector("main").append(
    html("div", {}, html("header", {}, html("h1", {}, title), note(subtitle)), parts));
  (page.data.trace ? follow : page.start)(`Samples of ${leaf(recording.model ?? recording.path)}`,
    [...events, recording.cpu_model ?? recording.cpu, recording.host].filter(Boolean).join(" \u00b7 "),
    page.cards([
      ["Records", show.exact(data.selected_records),
       data.selected_records < data.records && `selected, of ${show.exact(data.records)}`],
      ["Duration", show.seconds(data.duration)],
      data.total.loads > 0 && ["L1 misses", show.percent(data.total.l1_misses / data.bandwidth.samples),
                               "of the sampled accesses"],
      !data.bandwidth.unavailable && ["Read", rate(data.bandwidth.read_GBps), "an estimate"],
      data.bandwidth.samples > 0 && ["Contended lines", show.exact(data.sharing.contended_lines)],
    ]),
    data.warnings.length > 0 &&
      section("Warnings", data.warnings.map((warning) => html("p", { class: "warn" }, warning))),
    section("Hotspots", hotspots()), section("Memory latency", latency()),
    section("Bandwidth (estimated)", bandwidth()), section("Sharing", sharing()));
})();
