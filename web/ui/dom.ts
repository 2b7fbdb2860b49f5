// Finding and making elements. Strings always become text nodes: nothing on this page parses HTML.

export function find<T extends HTMLElement>(id: string, type: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`index.html has no ${type.name} with the id "${id}"`);
  return found;
}

export const part = (id: string) => find(id, HTMLElement);

export function make<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]>,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Has a screen reader say it. */
export function announce(text: string): void {
  part("announcer").textContent = text;
}

/** Whether a form is valid. If not, `reveal` uncovers its fields, so that the browser can point at the wrong one. */
export function validate(form: HTMLFormElement, reveal: () => void): boolean {
  if (form.checkValidity()) return true;
  reveal();
  return form.reportValidity();
}

export function copyButton(label: string, text: () => string): HTMLButtonElement {
  const button = make("button", { className: "copy", ariaLabel: label }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text());
      button.textContent = "Copied";
    } catch {
      button.textContent = "Could not copy";
    }
    announce(button.textContent);
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
  return button;
}
