"""Extracts each PowerPoint slide's text, tables, diagrams, chart data, speaker notes and comments."""

from desktop.tools.documents.ooxml.drawings import iter_chart_lines, iter_drawing_lines
from desktop.tools.documents.ooxml.package import OfficePackage, get_attribute


def extract_slides_text(package: OfficePackage) -> str:
    parts = package.get_related_parts(package.main_part, "slide")
    slides = []
    template_parts: dict[str, None] = {}  # the layouts and masters in use, in order
    for slide_number, slide_reference in enumerate(
        package.get_xml(package.main_part).iterfind("{*}sldIdLst/{*}sldId"), 1
    ):
        part = parts[next(value for key, value in slide_reference.items() if key.endswith("}id"))]
        slide = package.get_xml(part)
        hidden_suffix = ", hidden" if slide.get("show") == "0" else ""
        lines = [
            f"[Slide {slide_number}{hidden_suffix}]",
            *iter_drawing_lines(slide, package.get_related_parts(part, "hyperlink")),
        ]
        for diagram_part in package.get_related_parts(part, "diagramData").values():
            lines += iter_drawing_lines(package.get_xml(diagram_part))
        for chart_part in package.get_related_parts(part, "chart").values():
            lines += iter_chart_lines(package.get_xml(chart_part))
        for notes_part in package.get_related_parts(part, "notesSlide").values():
            bodies = (
                shape
                for shape in package.get_xml(notes_part).iter("{*}sp")
                if get_attribute(shape.find(".//{*}ph"), "type") == "body"
            )
            lines += [f"[Notes] {line}" for body in bodies for line in iter_drawing_lines(body)]
        for comments_part in package.get_related_parts(part, "comments").values():
            comments = package.get_xml(comments_part)  # Older files use `text` elements, and newer ones paragraphs.
            texts = [*(element.text for element in comments.iter("{*}text")), *iter_drawing_lines(comments)]
            lines += [f"[Comment] {text}" for text in texts if text]
        slides.append("\n".join(lines))
        for layout_part in package.get_related_parts(part, "slideLayout").values():
            master_parts = package.get_related_parts(layout_part, "slideMaster").values()
            template_parts |= dict.fromkeys([layout_part, *master_parts])
    # A template's placeholders hold only prompts, but its other shapes appear on the slides.
    shapes = (shape for part in template_parts for shape in package.get_xml(part).iter("{*}sp"))
    template_lines = dict.fromkeys(
        f"[Slide master] {line}"
        for shape in shapes
        if shape.find(".//{*}ph") is None
        for line in iter_drawing_lines(shape)
    )
    return "\n\n".join([*slides, *template_lines])
