// A table that is too wide for its place has its cells stand below each other, so that no figure or
// button is off the screen. Whether it fits depends on its content, which a style sheet cannot ask.

let fitted = new WeakSet();
let width = window.innerWidth;

/** Fits those that are new. */
export function fitTables() {
  const boxes = [...document.querySelectorAll('.scroll')].filter((box) => !fitted.has(box));
  for (const box of boxes) {
    box.classList.remove('stacked');
    fitted.add(box);
  }
  const tooWide = boxes.filter((box) => box.scrollWidth > box.clientWidth);
  for (const box of tooWide) box.classList.add('stacked');
}

new MutationObserver(fitTables).observe(document.body, { childList: true, subtree: true });
window.addEventListener('resize', () => {
  // A phone's window changes its height as the page is scrolled.
  if (width === window.innerWidth) return;
  [fitted, width] = [new WeakSet(), window.innerWidth];
  fitTables();
});
