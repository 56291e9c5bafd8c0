// Conveniences only. Every page works without this file.

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
document.cookie = `bizbuddy_browser_zone=${encodeURIComponent(zone)}; path=/; max-age=31536000; samesite=lax`;

document.addEventListener("input", ({ target }) => {
  const slider = target.closest(".slider");
  if (slider && /^\d{1,3}$/.test(target.value) && target.value <= 100) {
    for (const input of slider.querySelectorAll("input")) {
      if (input !== target) input.value = target.value;
    }
  }
});

// A refresh must not take away what someone is typing, reading or tabbing through.
document.addEventListener("htmx:beforeRequest", (event) => {
  const region = event.target;
  if (!region.hasAttribute("hx-get")) return;
  const selection = getSelection();
  const selecting = !selection.isCollapsed && region.contains(selection.anchorNode);
  const typed = [...region.querySelectorAll("input[type=text], textarea")].some((x) => x.value);
  const focused = region.contains(document.activeElement) || document.activeElement.closest("#menu, #banners");
  if (document.hidden || selecting || typed || focused) {
    event.preventDefault();
  }
});
