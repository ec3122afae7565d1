// A browser that blocks third-party cookies also denies localStorage to a notebook's frame. Preferences and
// drafts are then kept in memory, until the frame is reloaded.

class MemoryStorage {
  getItem(key) {
    return Object.hasOwn(this, key) ? this[key] : null;
  }

  setItem(key, value) {
    this[key] = String(value);
  }

  removeItem(key) {
    delete this[key];
  }
}

try {
  localStorage.getItem("rlvisitorTheme");
} catch {
  Object.defineProperty(window, "localStorage", { value: new MemoryStorage() });
}
