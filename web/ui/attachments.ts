// The pictures that wait to go with the next message: picked, pasted, or dropped on the chat.

import { announce, find, make, part } from "./dom.js";

export interface Attachment {
  name: string;
  /** A data URL, which both a server and a model in this tab take. */
  url: string;
}

const input = find("picture-files", HTMLInputElement);
const tray = part("attachments");

let waiting: Attachment[] = [];

export const thumbnail = ({ name, url }: Attachment) => make("img", { className: "thumbnail", alt: name, src: url });

export function setUpAttachments(refuse: (reason: string) => void): void {
  const attach = async (files: File[]): Promise<void> => {
    for (const file of files) {
      try {
        if (part("attach").hidden) throw new Error("This model cannot see pictures.");
        if (!input.accept.split(",").includes(file.type)) throw new Error(`${file.name} is not PNG, JPEG or WebP.`);
        const url = await dataUrl(file);
        setAttachments([...waiting, { name: file.name, url }]);
        announce(`${file.name} is attached`);
      } catch (error) {
        refuse((error as Error).message);
      }
    }
  };
  const take = (event: Event, transfer: DataTransfer | null): void => {
    const files = [...(transfer?.files ?? [])];
    if (!files.some(({ type }) => type.startsWith("image/"))) return;
    event.preventDefault();
    void attach(files);
  };

  part("attach").onclick = () => input.click();
  input.onchange = () => {
    void attach([...(input.files ?? [])]);
    input.value = ""; // Or picking the same file again would be no change.
  };
  // A word processor also copies its text as a picture.
  part("prompt").onpaste = (event) => {
    if (!event.clipboardData?.types.includes("text/plain")) take(event, event.clipboardData);
  };
  part("chat").ondragover = (event) => {
    if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
  };
  part("chat").ondrop = (event) => take(event, event.dataTransfer);
}

export const attachments = (): readonly Attachment[] => waiting;

export function setAttachments(next: Attachment[]): void {
  waiting = next;
  tray.replaceChildren(...next.map(removable));
}

function removable(attachment: Attachment): HTMLElement {
  const onclick = () => {
    setAttachments(waiting.filter((other) => other !== attachment));
    part("prompt").focus();
  };
  return make(
    "li",
    {},
    thumbnail(attachment),
    make("button", { ariaLabel: `Remove ${attachment.name}`, onclick }, "×"),
  );
}

function dataUrl(file: File): Promise<string> {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}
