// The fixed template for generated PDF files. All text arrives as data in document.json and is never evaluated.
#let data = json("document.json")
#let colors = data.colors.map(rgb)
#let accent = colors.first()
#let muted = rgb("5B6570")
#let hairline = 0.5pt + rgb("D0D6DC")
#let shade = rgb("F1F4F7")

#set document(title: data.title)
#set page(
  paper: data.paper,
  flipped: data.is_landscape,
  margin: if data.is_landscape { 16mm } else { (x: 24mm, top: 24mm, bottom: 26mm) },
  footer: context if counter(page).final().first() > 1 {
    align(center, text(8pt, fill: muted, dir: ltr, counter(page).display("1 / 1", both: true)))
  },
)
// Inter's contextual alternates would draw -> as an arrow and 3x4 with a multiplication sign.
#set text(font: data.fonts, size: 10pt, lang: data.language, fill: rgb("1C2228"), features: (calt: 0))
#set par(leading: 0.75em, spacing: 1.35em)
#set strong(delta: 200)
#set list(indent: 0.4em, body-indent: 0.7em, spacing: 0.95em, marker: ([•], [–]))
#set enum(indent: 0.2em, body-indent: 0.6em, spacing: 0.95em)
#show heading: set text(weight: 600, size: 10.5pt)
#show heading: set block(above: 1.8em, below: 1em)
#show heading.where(level: 1): set text(size: 21pt, fill: accent)
#show heading.where(level: 1): set block(above: 1.4em, below: 0.85em)
#show heading.where(level: 2): set text(size: 13.5pt, fill: accent)
#show link: body => underline(offset: 2pt, stroke: 0.4pt, text(fill: accent, body))
#show raw: set text(font: "DejaVu Sans Mono", size: 8.5pt)
// A long word, such as a URL, may break anywhere. Otherwise it would run off the page.
#show regex("[!-~]{" + str(data.max_word_length) + ",}"): word => word.text.clusters().map(box).join()

#let render-spans(spans) = for span in spans {
  let body = if "code_inline" in span.marks { raw(span.text) } else { text(span.text) }
  if "strong" in span.marks { body = strong(body) }
  if "em" in span.marks { body = emph(body) }
  if "s" in span.marks { body = strike(body) }
  if span.url == "" { body } else { link(span.url, body) }
}

#let render-table(node) = {
  let alignments = (start: start, center: center, right: right)
  let has-header = node.rows.first().any(cell => cell.len() > 0)
  set text(size: node.font_size * 1pt, number-width: "tabular")
  set par(leading: 0.55em)
  table(
    columns: node.widths.map(width => width * 1fr),
    align: node.alignments.map(name => alignments.at(name)),
    inset: (x: 0.6em, y: 0.7em),
    stroke: (_, y) => (bottom: if y == 0 and has-header { 0.9pt + accent } else { hairline }),
    fill: (_, y) => if y == 0 and has-header { shade },
    ..if has-header { (table.header(..node.rows.first().map(cell => text(weight: 600, render-spans(cell)))),) },
    ..node.rows.slice(1).map(row => row.map(cell => [#render-spans(cell)])).flatten(),
  )
}

#let get-color(index) = colors.at(calc.rem(index, colors.len())).lighten(calc.rem(calc.quo(index, colors.len()), 3) * 35%)
#let render-key(index, name) = box[#box(square(size: 7pt, fill: get-color(index))) #h(2pt) #name]

#let render-pie(chart) = {
  let series = chart.series.first()
  let values = series.values.map(value => if value == none { 0 } else { value })
  let radius = 28mm
  let slices = box(width: 2 * radius, height: 2 * radius, for (index, value) in values.enumerate() {
    let start = values.slice(0, index).sum(default: 0)
    let angles = range(121).map(step => (start + value * step / 120) / values.sum() * 360deg)
    let arc = angles.map(angle => (radius * (1 + calc.sin(angle)), radius * (1 - calc.cos(angle))))
    place(top + left, polygon(fill: get-color(index), stroke: 1pt + white, (radius, radius), ..arc))
  })
  let keys = chart.categories.enumerate().map(((index, name)) => render-key(index, name + ": " + series.labels.at(index)))
  grid(columns: 2, gutter: 12mm, align: horizon + left, slices, stack(spacing: 9pt, ..keys))
}

// Coordinates are ratios: `position` runs along the category axis, and `level` along the value axis.
#let render-plot(chart) = {
  let values = chart.series.map(series => series.values).flatten().filter(value => value != none)
  let (low, high) = (calc.min(0, ..values), calc.max(0, ..values))
  let extent = if high == low { 1 } else { high - low }
  let padding = if low < 0 { 12% } else { 0% }
  let get-level(value) = padding + (value - low) / extent * (88% - padding)
  let is-bar = chart.kind == "bar"
  let count = chart.categories.len()
  let get-point(position, level) = if is-bar { (level, position) } else { (position, 100% - level) }
  let thickness = 70% / count / chart.series.len()
  let height = if is-bar { calc.min(190mm, count * (3mm + 5mm * chart.series.len())) } else { 55mm }
  let plot = box(width: 100%, height: height, {
    place(top + left, line(start: get-point(0%, get-level(0)), end: get-point(100%, get-level(0)), stroke: 0.6pt + muted))
    for (series-index, series) in chart.series.enumerate() {
      let color = get-color(series-index)
      let previous = none
      for (index, value) in series.values.enumerate() {
        if value == none { previous = none; continue }
        let position = if chart.kind == "line" { (index + 0.5) / count * 100% } else {
          (index + 0.15) / count * 100% + (series-index + 0.5) * thickness
        }
        let (x, y) = get-point(position, get-level(value))
        if chart.kind == "line" {
          if previous != none { place(top + left, line(start: previous, end: (x, y), stroke: 1.6pt + color)) }
          place(top + left, dx: x - 2pt, dy: y - 2pt, circle(radius: 2pt, fill: color))
          previous = (x, y)
        } else {
          let corners = ((-1, 0), (-1, value), (1, value), (1, 0))
          place(top + left, polygon(fill: color, ..corners.map(((side, level)) => get-point(position + side * thickness * 0.46, get-level(level)))))
        }
        let other-values = chart.series.map(entry => entry.values.at(index)).filter(other => other != none)
        let is-lower-line = chart.kind == "line" and value < calc.max(..other-values)
        let direction = if value < 0 or is-lower-line { -1 } else { 1 }
        let (dx, dy, alignment) = if is-bar { (direction * 44pt, 0pt, if value < 0 { right } else { left }) } else { (0pt, direction * -9pt, center) }
        if is-bar or values.len() <= 16 or calc.rem(index, calc.ceil(values.len() / 16)) == 0 {
          place(top + left, dx: x + dx - 40pt, dy: y + dy - 5pt, box(width: 80pt, height: 10pt, align(alignment + horizon, series.labels.at(index))))
        }
      }
    }
  })
  if is-bar {
    grid(columns: (auto, 1fr), gutter: 6pt, grid(rows: (height / count,) * count, align: right + horizon, ..chart.categories), plot)
  } else {
    let labels = if count > 12 { chart.categories.map(name => rotate(-90deg, reflow: true, name)) } else { chart.categories }
    stack(spacing: 6pt, plot, grid(columns: (1fr,) * count, align: center, ..labels))
  }
  align(center, chart.series.enumerate().map(((index, series)) => render-key(index, series.name)).join(h(14pt)))
}

#let render-blocks(nodes) = for node in nodes {
  set text(dir: if node.is_right_to_left { rtl } else { ltr })
  if node.type == "Paragraph" {
    let body = render-spans(node.spans)
    if node.heading_level > 0 { heading(level: node.heading_level, body) } else { par(body) }
  } else if node.type == "Code" {
    block(width: 100%, fill: shade, inset: 9pt, radius: 3pt, raw(node.text, block: true))
  } else if node.type == "Rule" {
    if node.is_page_break { colbreak(weak: true) } else { line(length: 100%, stroke: hairline) }
  } else if node.type == "Quote" {
    let side = if node.is_right_to_left { "right" } else { "left" }
    block(width: 100%, stroke: ((side): 2pt + accent), inset: (x: 12pt, y: 4pt), text(fill: muted, render-blocks(node.blocks)))
  } else if node.type == "ItemList" {
    let items = node.items.map(item => { set par(spacing: 0.95em); render-blocks(item) })
    if node.start == none { list(..items) } else { enum(start: node.start, ..items) }
  } else if node.type == "Table" {
    render-table(node)
  } else if node.type == "Picture" {
    let picture = data.pictures.at(node.source)
    layout(area => {
      let scale = calc.min(0.75pt, area.width / picture.width, area.height * 0.7 / picture.height)
      image(picture.file, width: picture.width * scale, alt: node.description)
    })
  } else if node.type == "Chart" {
    let description = node.series.map(series => series.name + ": " + node.categories.zip(series.labels).map(pair => pair.join(" ")).join(", ")).join("; ")
    block(breakable: false, width: 100%, above: 1.8em, below: 1.8em, {
      if node.title != "" { par(strong(node.title)) }
      set text(size: 8pt, dir: ltr)
      figure(alt: description, if node.kind == "pie" { render-pie(node) } else { render-plot(node) })
    })
  }
}

#render-blocks(data.blocks)
