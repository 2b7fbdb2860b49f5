// Models from the user's own disk: picked, or dropped anywhere on the page.

import { find, part } from "../ui/dom.js";

interface Chosen {
  name: string;
  files: File[];
}

export function watchFiles(use: (chosen: Chosen) => void, fail: (error: unknown) => void): void {
  for (const id of ["files", "folder"]) {
    const input = find(id, HTMLInputElement);
    part(`pick-${id}`).onclick = () => input.click();
    input.onchange = () => {
      const files = [...(input.files ?? [])];
      input.value = ""; // Or picking the same file again would be no change.
      if (files.length > 0) use(named(files));
    };
  }

  const highlight = (on: boolean) => document.body.classList.toggle("dropping", on);
  document.addEventListener("dragleave", () => highlight(false));
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    highlight(false);
    if (event.defaultPrevented) return; // The chat has taken a picture.
    event.preventDefault();
    droppedFiles(event.dataTransfer).then(use, fail);
  });
}

function named(files: File[]): Chosen {
  const [first] = files;
  const name = first?.webkitRelativePath.split("/")[0] || (first && files.length === 1 ? first.name : "Your files");
  return { name, files };
}

async function droppedFiles(transfer: DataTransfer): Promise<Chosen> {
  const entry = transfer.items.length === 1 ? transfer.items[0]?.webkitGetAsEntry() : undefined;
  if (!entry?.isDirectory) return named([...transfer.files]);

  // A model's files are at the top of its folder. The reader gives them in batches, and then an empty one.
  const reader = (entry as FileSystemDirectoryEntry).createReader();
  const files: File[] = [];
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return { name: entry.name, files };
    for (const child of batch.filter((child): child is FileSystemFileEntry => child.isFile)) {
      files.push(await new Promise((resolve, reject) => child.file(resolve, reject)));
    }
  }
}
