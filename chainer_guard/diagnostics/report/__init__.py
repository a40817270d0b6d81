"""The report: one offline HTML page about a run, made from its journal and its crash folders.

    overview = Overview(journal.read(directory))
    page = render(overview, directory)

`Overview` reads a journal of any length once, and keeps only what a page can show. `charts` turns its curves into
coordinates, and `page` fills the template. The page of a job has a part for each of its children.
"""

from .overview import Overview
from .page import render

__all__ = ["Overview", "render"]
