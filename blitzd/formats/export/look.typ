// How an exported PDF looks. `typesetting.py` defines `cjk` before this, and adds the document after it.
#let accent = rgb("1f3a5f")
#let faint = luma(200)
#let scripts = ("Noto Naskh Arabic", "Noto Serif Hebrew", "Noto Serif CJK " + cjk)

#set page(paper: "a4", margin: 72pt, numbering: "1")
#set text(font: ("Libertinus Serif", "Noto Serif", ..scripts, "DejaVu Sans"), size: 11pt)
#set par(leading: 0.68em, spacing: 1.15em)
#set list(indent: 0.6em, body-indent: 0.6em, marker: ([•], [–], [◦]))
#set enum(indent: 0.4em, body-indent: 0.5em)

#show heading: set text(fill: accent)
#show heading: set block(above: 1.5em, below: 0.8em)
#show heading.where(level: 1): set text(size: 19pt)
#show heading.where(level: 2): set text(size: 15pt)
#show heading.where(level: 3): set text(size: 12.5pt)
#show link: set text(fill: rgb("0b57b0"))

#show raw: set text(font: ("DejaVu Sans Mono", "Noto Sans Mono CJK " + cjk, ..scripts))
#show raw.where(block: true): it => block(width: 100%, fill: luma(245), inset: 8pt, radius: 3pt, {
  set text(dir: ltr, size: 8.5pt)
  it
})
// An empty box lets a line break, and adds nothing to text that is copied.
#let gap = box()
#show raw.line: it => if it.text.contains(regex("[!-~]{45}")) {
  show regex("[!-~]"): character => character + gap
  it
} else { it }

#let directed(side, body) = block(width: 100%, { set text(dir: side); body })
#let masthead(title, byline) = block(below: 2em, width: 100%, {
  if title != "" { block(below: 1.1em, text(size: 25pt, weight: "bold", fill: accent, title)) }
  text(fill: luma(90), byline)
})
#let quoted(side, body) = block(
  width: 100%, stroke: ((side): 2pt + faint), inset: ((side): 11pt, y: 3pt), text(fill: luma(70), body),
)
#let rule = block(above: 1.5em, below: 1.5em, line(length: 100%, stroke: 0.6pt + faint))
#let tick(done) = text(font: "DejaVu Sans Mono", top-edge: 0.65em, if done { "☑" } else { "☐" })
#let listed(body) = block(width: 100%, { set par(spacing: 0.8em); body })
#let picture(name, width, alt) = box(layout(room => image(name, width: calc.min(width, room.width), alt: alt)))
#let tabled(size, sides, head, cells) = {
  set text(size: size)
  show table.cell.where(y: 0): set text(weight: "bold")
  table(
    columns: sides.len(), align: sides, inset: (x: 0.55em, y: 0.55em), stroke: 0.5pt + faint,
    fill: (_, y) => if y == 0 { rgb("e9eef5") },
    table.header(..head), ..cells,
  )
}
