"""The kinds of work that buffers are compared on."""

from compare.work import cold, crowd, density, inserts, transitions, waiting, windows

WORKS = {
    module.WORK.name: module.WORK
    for module in (windows, transitions, inserts, density, cold, waiting, crowd)
}
